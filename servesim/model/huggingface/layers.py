"""Works out what each layer is, from the many ways in which configs list or imply it."""

from collections.abc import Iterator
from itertools import cycle, islice

from servesim.errors import InputError
from servesim.model.block import MAX_LAYERS
from servesim.model.huggingface.entries import Fields, Keys

FULL, SLIDING, CHUNKED = "full_attention", "sliding_attention", "chunked_attention"
LINEAR, INDEXED = "linear_attention", "indexed_attention"

_OTHER_NAMES = {
    **dict.fromkeys(("*", "attention", "G"), FULL),
    **dict.fromkeys(("M", "mamba"), LINEAR),
    "-": "mlp",
    "E": "moe",
    "L": SLIDING,
    "deepseek_sparse_attention": INDEXED,
    "minimax_m3_sparse": INDEXED,
}
_LISTED_BY_LAYER = ("num_experts", "num_experts_per_tok")


def read_layers(keys: Keys) -> list[Keys]:
    """The keys as each layer sees them, with its `index`, `attention` and `feed_forward`.

    Those two are None in a layer that lacks them.
    """
    pattern = keys.get("hybrid_override_pattern") or keys.get("layer_types")
    count = len(pattern) if pattern and "one_block_per_layer" in keys else keys["num_hidden_layers"]
    if not 0 < count <= MAX_LAYERS:
        raise InputError(f"num_hidden_layers is {count}; it must be from 1 to {MAX_LAYERS}.")
    kinds = [_in_use(_OTHER_NAMES.get(kind, kind), keys) for kind in _kinds(keys, count)][:count]
    if len(kinds) < count:
        raise InputError(f"layer_types lists {len(kinds)} of {count} layers. List them all.")
    kinds[-1] = keys.get("last_layer", kinds[-1])
    overrides = {int(index): own for index, own in keys.get("per_layer_config", {}).items()}
    layers = []
    for index, kind in enumerate(kinds):
        own = Keys(keys | {"index": index, "attention": kind})
        if "one_block_per_layer" not in keys:
            own["feed_forward"] = "moe" if _has_experts(keys, index) else "mlp"
        elif kind in ("mlp", "moe"):
            own |= {"attention": None, "feed_forward": kind}
        own |= {k: keys[k][index] for k in _LISTED_BY_LAYER if isinstance(keys.get(k), list)}
        own |= _by_kind(keys, kind) | overrides.get(index, {}) | _searched_shape(keys, index)
        if own.get("skip"):
            raise InputError(f"servesim does not model skipping {own['skip']} in per_layer_config.")
        layers.append(own)
    return layers


def _kinds(keys: Keys, count: int) -> list[str]:
    if listed := keys.get("layer_types") or keys.get("hybrid_override_pattern"):
        return list(listed)
    if ratios := keys.get("compress_ratios"):
        return [_compression(ratio) for ratio in ratios]
    if flags := keys.get("hybrid_layer_pattern"):
        return [SLIDING if flag else FULL for flag in flags]
    if flags := keys.get("sparse_attention_freq"):
        return [INDEXED if flag else FULL for flag in flags]
    if "full_attn_idxs" in keys:
        return [FULL if index in keys["full_attn_idxs"] else "conv" for index in range(count)]
    if delta := keys.get("linear_attn_config", {}).get("kda_layers"):
        # Some publishers count from 1.
        first = min(delta + keys["linear_attn_config"].get("full_attn_layers", []))
        return [LINEAR if index + min(first, 1) in delta else FULL for index in range(count)]
    if "layer_cycle" in keys:
        return list(_cycled(keys, count))
    return [
        SLIDING if index >= keys.get("max_window_layers", 0) else FULL for index in range(count)
    ]


def _compression(ratio: int) -> str:
    """Lightly pooled entries are too many to read, so an indexer picks among them."""
    if not ratio:
        return SLIDING
    return "compressed_sparse_attention" if ratio <= 4 else "heavily_compressed_attention"


def _cycled(keys: Keys, count: int) -> Iterator[str]:
    kinds, interval = keys["layer_cycle"], keys.get("full_attention_interval")
    if isinstance(interval, str):
        kinds = list(interval)
    elif interval:
        kinds = kinds * (min(interval, count + 1) - 1) + [FULL]
    start = -count % len(kinds) if "cycle_from_end" in keys else 0
    yield from keys.get("first_layers", ())
    yield from islice(cycle(kinds), start, start + count)


def _in_use(kind: str, keys: Keys) -> str:
    """A window or chunk counts only if it has a size, and is not switched off."""
    switched_on = "layer_types" in keys or keys.get("use_sliding_window", True)
    if kind == SLIDING and not (keys.get("sliding_window") and switched_on):
        kind = FULL
    if kind == CHUNKED and "attention_chunk_size" not in keys:
        kind = FULL
    return str(keys.get("full_attention_type", FULL)) if kind == FULL else kind


def _has_experts(keys: Keys, index: int) -> bool:
    if not (keys.get("has_experts") and keys["num_experts"]):
        return False
    if "mlp_layer_types" in keys:
        return bool(keys["mlp_layer_types"][index] != "dense")
    if (listed := keys.get("moe_layers")) is not None:
        return index in (map(int, listed.split(",")) if isinstance(listed, str) else listed)
    if isinstance(frequency := keys.get("moe_layer_freq", 1), list):
        return bool(frequency[index])
    last = keys.get("moe_layer_end_index", -1)
    return (
        keys.get("first_k_dense_replace", 0) <= index <= (index if last == -1 else last)
        and index % frequency == 0
        and (index + 1) % keys.get("decoder_sparse_step", 1) == 0
        and index not in keys.get("mlp_only_layers", ())
    )


def _by_kind(keys: Keys, kind: str) -> Fields:
    """Publishers give the shapes of windowed or of full layers under keys with a prefix."""
    prefix = {SLIDING: "swa_", FULL: "global_"}.get(kind)
    if not prefix or "per_layer_config" in keys:
        own = {}
    else:
        own = {k.removeprefix(prefix): v for k, v in keys.items() if k.startswith(prefix)}
    if kind == SLIDING and (factor := keys.get("windowed_kv_heads_factor")):
        own.setdefault("num_key_value_heads", factor * keys["num_key_value_heads"])
    if kind == FULL and not keys.get("attention_k_eq_v"):
        own.pop("num_key_value_heads", None)  # Gemma 4 reads its global count only with that.
    return own


def _searched_shape(keys: Keys, index: int) -> Fields:
    """Nemotron-NAS gives each layer the shape that an architecture search found."""
    if "block_configs" not in keys:
        return {}
    attention, mlp = (keys["block_configs"][index][part] for part in ("attention", "ffn"))
    if any(
        part.get("replace_with_linear") or part.get("window_length") for part in (attention, mlp)
    ):
        raise InputError("servesim does not model replace_with_linear or window_length.")
    own: Fields = {}
    if attention["no_op"]:
        own["attention"] = None
    else:
        own["num_key_value_heads"] = keys["num_attention_heads"] // attention["n_heads_in_group"]
    if mlp["no_op"]:
        own["feed_forward"] = None
    else:
        width = mlp.get("intermediate_size") or int(2 * mlp["ffn_mult"] * keys["hidden_size"] / 3)
        own["intermediate_size"] = width if "ffn_mult" not in mlp else -(-width // 256) * 256
    return own
