"""Finds the format of each part of a block, by what the family's checkpoints call its matrices."""

from collections.abc import Mapping
from itertools import product

from servesim.errors import InputError
from servesim.model.huggingface.checkpoint import UNQUANTIZED, Checkpoint, Scheme
from servesim.model.huggingface.entries import Fields
from servesim.ops import Quant

_GROUPED = {"qkv": ["attention q", "attention k", "attention v"], "output": ["attention output"]}
_RECURRENT = {"qkv": ["recurrent recurrent_in"], "output": ["recurrent recurrent_out"]}
# For each part, the matrices that engines fuse into it. Each word of a path is a key of the
# family's `modules`, or else stands for itself.
_MATRICES: dict[str, dict[str, list[str]]] = {
    "gqa": _GROUPED,
    "block_sparse": _GROUPED,
    "mla": {
        "qkv": ["attention kv_a_proj_with_mqa"],
        "q_up": ["attention q_b_proj"],
        "kv_up": ["attention kv_b_proj"],
        "output": ["attention output"],
    },
    "compressed": {"qkv": ["attention q"], "output": ["attention output"]},
    "indexer": {"qkv": ["attention indexer wq_b"]},
    **dict.fromkeys(("gated_delta", "kimi_delta", "mamba2", "short_conv"), _RECURRENT),
    "mlp": {"mlp": ["mlp up", "mlp gate"], "down": ["mlp down"]},
    "shared_expert": {"mlp": ["shared up", "shared gate"], "down": ["shared down"]},
    "moe": {"experts": ["moe experts 0 expert"], "latent": ["moe latent"]},
}


def part_schemes(
    block: Fields, layer: int, modules: Mapping[str, str], checkpoint: Checkpoint
) -> dict[str, Scheme]:
    schemes = {}
    for part, paths in _present_matrices(block).items():
        named = [_names(path, layer, modules) for path in paths]
        found = [checkpoint.scheme_of(names, routed=part == "experts") for names in named]
        if len({scheme.quant for scheme in found}) > 1:
            each = ", ".join(f"{n[0]} is {s.quant}" for n, s in zip(named, found, strict=True))
            raise InputError(f"{each}. Engines fuse these matrices, so their formats must agree.")
        # Kimi-K3's config does not exclude this part, but vLLM and SGLang load it in bf16.
        is_left_wide = part == "latent" and found[0].quant == Quant.MXFP4
        schemes[part] = UNQUANTIZED if is_left_wide else found[0]
    return schemes


def _present_matrices(block: Fields) -> dict[str, list[str]]:
    matrices = dict(_MATRICES.get(block["type"], {}))
    if block["type"] == "gqa" and (block["shares_kv"] or block["keys_are_values"]):
        matrices["qkv"] = matrices["qkv"][:1]
    if block["type"] == "mla" and not block["q_rank"]:
        matrices["q_up"] = ["attention q"]
    if "mlp" in matrices and not block["gated"]:
        matrices["mlp"] = matrices["mlp"][:1]
    if block["type"] == "moe" and not block["latent"]:
        del matrices["latent"]
    return matrices


def _names(path: str, layer: int, modules: Mapping[str, str]) -> list[str]:
    choices = (modules.get(word, word).split("|") for word in path.split())
    return [".".join(filter(None, ("layers", str(layer), *words))) for words in product(*choices)]
