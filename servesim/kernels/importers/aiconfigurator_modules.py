"""Converts AIConfigurator's tables of whole attention modules, by taking their projections out.

A step multiplies all of its tokens by each projection at once, in the checkpoint's own format, so
projections stay ops of their own. What remains of a module is an op of `servesim.ops.sparse`.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from servesim import ops
from servesim.kernels.cleaning import RowFaults
from servesim.kernels.roofline import LAUNCH_S
from servesim.kernels.timing import Timer
from servesim.ops import Op, Quant

Converted = Iterator[tuple[type[Op], pd.DataFrame]]

_LEAST_SHARE = 0.1
"""Engines overlap a module's kernels, so its projections alone may take as long as all of it."""
_LEAST_CHUNK, _LONGEST_FRESH = 4096, 65536


class _Sparse(NamedTuple):
    """The sizes of a timed model with sparse latent attention, which the source does not record."""

    hidden: int
    q_rank: int
    nope_dim: int
    value_dim: int
    index_heads: int


class _Compressed(NamedTuple):
    hidden: int
    q_rank: int
    top_k: int


_SPARSE = {
    "deepseekv32forcausallm": _Sparse(7168, 1536, 128, 128, 64),
    "glmmoedsaforcausallm": _Sparse(6144, 2048, 192, 256, 32),
}
_COMPRESSED = {
    "sgl-project/deepseek-v4-flash-fp8": _Compressed(4096, 1024, 512),
    "sgl-project/deepseek-v4-pro-fp8": _Compressed(7168, 1536, 1024),
}
_LATENT, _ROPE, _TOP_K, _INDEX_DIM = 512, 64, 2048, 128
_WINDOW, _POOLED_INDEX_HEADS, _PICKED_RATIO = 128, 64, 4


def _sparse_module(rows: pd.DataFrame, timer: Timer, faults: RowFaults) -> Converted:
    """Rows without the indexer give attention. What those with it add gives the indexer."""
    rows = _known(rows, faults, "architecture", _SPARSE, "bfloat16")
    rows = faults.drop(rows, rows["kernel"].str.contains("dense_mha"), _LAUNCHES)
    rows = _on_common_loads(rows, faults).assign(indexed=~rows["op_name"].str.contains("skip"))

    def projections(name: str, heads: int, indexed: bool, tokens: int) -> Iterator[Op]:
        hidden, q_rank, nope_dim, value_dim, index_heads = _SPARSE[name]
        sizes = [(hidden, q_rank + _LATENT + _ROPE), (q_rank, heads * (nope_dim + _ROPE))]
        sizes += [(heads * value_dim, hidden)]
        if indexed:
            sizes += [
                (q_rank, index_heads * _INDEX_DIM),
                (hidden, _INDEX_DIM),
                (hidden, index_heads),
            ]
        yield from _products(tokens, sizes, Quant.BF16)
        yield ops.BatchedGemm(tokens, _LATENT, nope_dim, Quant.BF16, heads)
        yield ops.BatchedGemm(tokens, value_dim, _LATENT, Quant.BF16, heads)

    rows = _without(rows, timer, projections, ["architecture", "heads", "indexed", "tokens"])
    key = ["engine", "kv", "heads", "batch", "isl", "length"]
    attention, indexed = rows[~rows["indexed"]], rows[rows["indexed"]]
    alone_s = attention.groupby(key)["seconds"].median().rename("attention_s")
    indexed = indexed.join(alone_s, on=key)
    indexed = faults.drop(indexed, indexed["attention_s"].isna(), "no twin without the indexer")
    index_s = indexed["seconds"] - indexed["attention_s"]
    indexed = indexed.assign(
        seconds=index_s.clip(lower=_LEAST_SHARE * indexed["seconds"]),
        heads=indexed["architecture"].map(lambda name: _SPARSE[name].index_heads),
        head_dim=_INDEX_DIM,
        kv=Quant.FP8,
        queries=indexed["decodes"].astype(int),
        kernel="indexer",
    )
    yield ops.IndexScores, _as_whole_prompts(indexed)
    hidden = (attention["length"] > _TOP_K).where(attention["decodes"], attention["step"] > 0)
    attention = faults.drop(attention, hidden, "top-k hides the context")
    yield ops.SparseDecode, attention[attention["decodes"]]
    yield ops.SparsePrefill, attention[~attention["decodes"]].assign(top_k=_TOP_K)


def _compressed_module(rows: pd.DataFrame, timer: Timer, faults: RowFaults) -> Converted:
    rows = _on_common_loads(_known(rows, faults, "model", _COMPRESSED, "fp8_block"), faults)
    ratio = rows["compress_ratio"]
    picks = ratio == _PICKED_RATIO
    top_k = picks * rows["model"].map(lambda name: _COMPRESSED[name].top_k).astype(int)
    pooled = rows["length"] // ratio
    rows = rows.assign(
        ratio=ratio,
        top_k=top_k,
        head_dim=_LATENT,
        window=_WINDOW,
        index_width=picks * _POOLED_INDEX_HEADS * _INDEX_DIM,
        keys=pooled.clip(lower=1) * (picks & rows["decodes"]),
        entries=rows["length"].clip(upper=_WINDOW) + pooled.mask(picks, pooled.clip(upper=top_k)),
    )
    tied = rows["decodes"] & picks & (rows["engine"] == "sglang") & (pooled > top_k)
    rows = faults.drop(rows, tied, "SGLang's top-k is slow on the benchmark's equal scores")

    def parts(name: str, heads: int, ratio: int, tokens: int, keys: int) -> Iterator[Op]:
        hidden, q_rank, _ = _COMPRESSED[name]
        ranks = heads * 128  # Each 8 heads pass through a matrix of rank 1,024.
        sizes = [(hidden, q_rank + _LATENT), (q_rank, heads * _LATENT)]
        sizes += [(8 * _LATENT, ranks), (ranks, hidden)]
        pooling = 2 * _LATENT
        if ratio == _PICKED_RATIO:
            sizes += [(q_rank, _POOLED_INDEX_HEADS * _INDEX_DIM)]
            pooling = 4 * (_LATENT + _INDEX_DIM) + _POOLED_INDEX_HEADS
        yield from _products(tokens, sizes, Quant.FP8_BLOCK)
        yield from _products(tokens, [(hidden, pooling)], Quant.BF16)
        if keys:
            yield ops.PooledScores(tokens, keys, Quant.FP8, _POOLED_INDEX_HEADS, _INDEX_DIM, 1)

    rows = _without(rows, timer, parts, ["model", "heads", "ratio", "tokens", "keys"])
    decodes = rows[rows["decodes"]]
    yield ops.CompressedDecode, decodes.assign(length=decodes["entries"])
    yield ops.CompressedPrefill, _as_whole_prompts(rows[~rows["decodes"]])


def _block_sparse_module(rows: pd.DataFrame, timer: Timer, faults: RowFaults) -> Converted:
    """Of MiniMax-M3, which has 64 heads in 4 groups."""
    rows = _known(rows, faults, "model", {"minimaxai/minimax-m3"}, "bfloat16")
    rows = faults.drop(rows, rows["engine"] == "trtllm", "TensorRT-LLM's rows time a slow fallback")
    rows = faults.drop(rows, 64 % rows["num_heads"] > 0, "a head count that no TP size gives")
    rows = _on_common_loads(rows, faults)
    is_short = (rows["engine"] == "sglang") & ~rows["decodes"] & (rows["tokens"] < _LEAST_CHUNK)
    rows = faults.drop(rows, is_short, _LAUNCHES)
    rows = faults.drop(rows, ~rows["decodes"] & (rows["step"] > 0), "a prompt with a cached prefix")
    kv_heads = (rows["heads"] // 16).clip(lower=1)
    rows = rows.assign(kv_heads=kv_heads, head_dim=128, index_dim=_INDEX_DIM, top_k=_TOP_K)

    def projections(heads: int, kv_heads: int, tokens: int) -> Iterator[Op]:
        sizes = [(6144, (heads + 3 * kv_heads + 1) * 128), (heads * 128, 6144)]
        return _products(tokens, sizes, Quant.BF16)

    rows = _without(rows, timer, projections, ["heads", "kv_heads", "tokens"])
    yield ops.BlockSparseDecode, rows[rows["decodes"]]
    yield ops.BlockSparsePrefill, rows[~rows["decodes"]]


def _pooled_scores(rows: pd.DataFrame, _timer: Timer, faults: RowFaults) -> Converted:
    rows = faults.drop(rows, rows["isl"] > 1, "a prompt, which is timed with its whole module")
    rows = _on_common_loads(rows.assign(op_name="generation"), faults)
    keys = (rows["length"] // rows["compress_ratio"]).clip(lower=1)
    yield ops.PooledScores, rows.assign(length=keys, head_dim=_INDEX_DIM, queries=1)


_LAUNCHES = "SGLang's short prompts time launch overhead"


def _known(
    rows: pd.DataFrame, faults: RowFaults, column: str, names: Any, gemm: str
) -> pd.DataFrame:
    rows = rows.assign(**{column: rows[column].str.lower()})
    rows = faults.drop(rows, ~rows[column].isin(names), "a model whose sizes servesim lacks")
    return faults.drop(rows, rows["gemm_type"] != gemm, "the same module with other projections")


def _on_common_loads(rows: pd.DataFrame, faults: RowFaults) -> pd.DataFrame:
    """Engines were timed on different grids. Only on a shared one can their rows be compared.

    So decodes keep the lengths within one of a power of two, and prompts a cached prefix only if
    they go beyond every fresh one.
    """
    decodes, length = rows["op_name"].str.contains("generation"), rows["isl"] + rows["step"]
    power = 2 ** np.log2(length).round().astype(int)
    rows = rows.assign(
        decodes=decodes,
        batch=rows["batch_size"],
        heads=rows["num_heads"],
        tokens=rows["batch_size"] * rows["isl"],
        length=power.where(decodes, length + rows["step"]),
        kv=np.where(rows["kv_cache_dtype"].str.startswith("fp8"), Quant.FP8, Quant.BF16),
    )
    is_long = (rows["batch"] == 1) & (rows["isl"] == _LEAST_CHUNK) & (length > _LONGEST_FRESH)
    kept = ((length - power).abs() <= 1).where(decodes, (rows["step"] == 0) | is_long)
    return faults.drop(rows, ~kept, "a load between those that are kept")


def _as_whole_prompts(rows: pd.DataFrame) -> pd.DataFrame:
    """A chunk stands for the prompt in which a token has the same position on average."""
    scale = (rows["length"] / rows["isl"]).where(~rows["decodes"], 1)
    return rows.assign(seconds=rows["seconds"] * scale)


def _products(tokens: int, sizes: list[tuple[int, int]], quant: Quant) -> Iterator[Op]:
    for inputs, outputs in sizes:
        if quant.quantizes_input:
            yield ops.Quantize(tokens, inputs, quant)
        yield ops.Gemm(tokens, outputs, inputs, quant)


def _without(
    rows: pd.DataFrame, timer: Timer, parts: Callable[..., Iterator[Op]], arguments: list[str]
) -> pd.DataFrame:
    """A part's own row includes starting a graph, which a module does only once."""

    @cache
    def parts_s(*cells: Any) -> float:
        alone = (timer(op).seconds for op in parts(*cells))
        return sum(max(seconds - LAUNCH_S, seconds / 2) for seconds in alone)

    taken = [
        parts_s(*cells) for cells in zip(*(rows[name].tolist() for name in arguments), strict=True)
    ]
    seconds = rows["seconds"]
    return rows.assign(seconds=(seconds - taken).clip(lower=_LEAST_SHARE * seconds))


MODULE_CONVERTERS: dict[str, Callable[[pd.DataFrame, Timer, RowFaults], Converted]] = {
    "dsv4_paged_mqa_logits_module": _pooled_scores,
    **{
        f"{module}_{phase}_module": converter
        for module, converter in {
            "dsa": _sparse_module,
            "dsv4_csa": _compressed_module,
            "dsv4_hca": _compressed_module,
            "msa": _block_sparse_module,
        }.items()
        for phase in ("context", "generation")
    },
}
"""By the source's `op_name`, without any `_skip_indexer`."""
