"""Where context parallelism applies. Both kinds lie within `--tp`, and add no GPU."""

from servesim.errors import InputError
from servesim.model.attention import Gqa
from servesim.model.context_parallel import ContextParallel
from servesim.model.latent import Mla
from servesim.model.spec import ModelSpec


def context_refusals(context: ContextParallel, model: ModelSpec, tp: int) -> dict[str, str]:
    reasons = {}
    if context.prefill > 1 and model.has_state:
        reasons["pcp"] = "to a model with recurrent layers"
    if context.decode > 1 and (because := _no_copied_cache(model, tp, context.decode)):
        reasons["dcp"] = because
    sizes = {"pcp": context.prefill, "dcp": context.decode}
    return reasons | {name: "unless it divides --tp" for name, size in sizes.items() if tp % size}


def check_context(context: ContextParallel) -> None:
    if context.prefill > 1 and context.decode > 1:
        raise InputError("--pcp and --dcp are not modelled in one pool. Leave one of them out.")


def _no_copied_cache(model: ModelSpec, tp: int, ranks: int) -> str | None:
    for block in model.blocks:
        if window := block.attention_window:
            if window.tokens or not isinstance(block, Gqa | Mla):
                return "to windowed or sparse attention"
            if isinstance(block, Gqa) and tp % (block.kv_heads * ranks):
                return f"unless --tp is a multiple of it times the {block.kv_heads} KV heads"
    return None
