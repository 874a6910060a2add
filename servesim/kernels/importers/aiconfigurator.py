"""Converts the timing tables of NVIDIA's AIConfigurator."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from servesim import ops
from servesim.hardware.gpu import Gpu
from servesim.kernels.cleaning import RowFaults
from servesim.kernels.importers import aiconfigurator_experts as experts
from servesim.kernels.importers.aiconfigurator_modules import MODULE_CONVERTERS, Converted
from servesim.kernels.table import Table
from servesim.kernels.timing import Timer
from servesim.ops import Quant, Routing

UNKNOWN_OP = "an op that servesim times in parts or not at all"

FORMATS = {
    "bfloat16": Quant.BF16,
    "float16": Quant.BF16,
    "fp8": Quant.FP8,
    "fp8_block": Quant.FP8_BLOCK,
    "nvfp4": Quant.NVFP4,
    "w4a16_mxfp4": Quant.MXFP4,
    "w4a8_mxfp4_mxfp8": Quant.MXFP4,
    "int4_wo": Quant.INT4,
    "int8_wo": Quant.INT8_A16,
    "sq": Quant.INT8,
    "w4afp8": Quant.INT4_FP8,
}
ROUTINGS = {routing.value: routing for routing in Routing} | {"uniform": Routing.BALANCED}
COLLECTIVES = {
    "all_reduce": ops.AllReduce,
    "all_gather": ops.AllGather,
    "reduce_scatter": ops.ReduceScatter,
    "alltoall": ops.AllToAll,
}
_UNFUSED = "SGLang's static baseline is unfused"
KNOWN_FAULTS = {
    "gemm": (
        {"engine": "vllm", "gemm_dtype": "fp8_block"},
        "vLLM's fp8_block rows time launch overhead",
    ),
    "scale_matrix": ({"engine": "sglang"}, _UNFUSED),
    "compute_scale": ({"engine": "sglang"}, _UNFUSED),
    "mla_context": (
        {"kernel": "flash_attention"},
        "SGLang's Hopper MLA rows time a path that prompts avoid",
    ),
    "mla_generation": (
        {"kernel": "flash_attention", "kv_cache_dtype": "fp8"},
        "SGLang's Hopper MLA rows time widening the whole FP8 cache",
    ),
}
"""By the source's `op_name`: the cells that mark a faulty row, and why it is dropped."""


def convert(
    source: pd.DataFrame, gpu: Gpu, timer: Timer, origin: str, faults: RowFaults
) -> Iterator[Table]:
    """Tables, not yet cleaned, from the rows of one file. Dropped rows are counted in `faults`.

    `timer` gives the times that the source's rows include and ours do not: quantisation in a GEMM,
    and projections in a module.
    """
    source = source.assign(
        engine=source["framework"].str.lower(),
        kernel=source["kernel_source"],
        # DeepEP's tables have a column for each phase instead, and count nodes.
        seconds=source["latency"] / 1e3 if "latency" in source else float("nan"),
        # A reading of 0 means that there was none.
        power_w=source["power"].where(source["power"] > 0) if "power" in source else float("nan"),
        node_gpus=gpu.gpus_per_node,
        provenance=f"{origin}; "
        + (source["framework"] + " " + source["version"].astype("str") + "; " + source["device"]),
    )
    source = faults.drop(source, ~has_converter(source["op_name"]), UNKNOWN_OP)
    for name, rows in source.groupby(_converter_names(source["op_name"])):
        if name in KNOWN_FAULTS:
            marks, reason = KNOWN_FAULTS[str(name)]
            faulty = pd.DataFrame({column: rows[column] == cell for column, cell in marks.items()})
            rows = faults.drop(rows, faulty.all(axis=1), reason)
        if name in MODULE_CONVERTERS:
            parts = MODULE_CONVERTERS[str(name)](rows, timer, faults)
        else:
            parts = CONVERTERS[str(name)](rows, faults)
        for op, converted in parts if len(rows) else ():
            if len(converted):
                table = Table.of(gpu.name, op, converted)
                yield _without_quantization(table, timer) if op is ops.Gemm else table


def has_converter(op_names: "pd.Series[str]") -> "pd.Series[bool]":
    return _converter_names(op_names).isin([*CONVERTERS, *MODULE_CONVERTERS])


def _converter_names(op_names: "pd.Series[str]") -> "pd.Series[str]":
    """Rows that one converter must see together get one name."""
    return op_names.str.removesuffix("_skip_indexer").replace(["pre", "post"], "mhc")


def _gemm(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    yield ops.Gemm, _with_format(rows, faults, quant="gemm_dtype")


def _without_quantization(table: Table, timer: Timer) -> Table:
    """A small GEMM overlaps its quantise kernel, so at most half of a row is taken away."""
    inputs = list(zip(*(table.rows[name] for name in ("m", "k", "quant")), strict=True))
    included_s: dict[tuple[Any, ...], float] = dict.fromkeys(inputs, 0.0)
    for m, k, quant in included_s:
        if Quant(quant).quantizes_input:
            included_s[m, k, quant] += timer(ops.Quantize(m, k, Quant(quant))).seconds
        if quant == Quant.FP8:
            included_s[m, k, quant] += timer(ops.ComputeScale(m, k)).seconds
    seconds = table.rows["seconds"]
    net = (seconds - pd.Series([included_s[key] for key in inputs])).clip(lower=seconds / 2)
    return Table(table.gpu, table.op, table.rows.assign(seconds=net))


def _quantize(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    op = ops.Quantize if rows["op_name"].iloc[0] == "scale_matrix" else ops.ComputeScale
    rows = _with_format(rows, faults, quant="quant_dtype")
    yield op, rows.assign(tokens=rows["m"], width=rows["k"])


def _attention(rows: pd.DataFrame, faults: RowFaults) -> pd.DataFrame:
    rows = _with_format(rows, faults, kv="kv_cache_dtype")
    return rows.assign(
        batch=rows["batch_size"],
        length=rows["isl"] + rows["step"],
        heads=rows["num_heads"],
        kv_heads=rows.get("num_key_value_heads", rows["num_heads"]),
        window=rows.get("window_size", 0),
    )


def _prefill(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    rows = _attention(faults.drop(rows, rows["step"] > 0, "a prompt with a cached prefix"), faults)
    yield ops.PrefillAttention, rows.assign(value_dim=rows["head_dim"])


def _decode(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    rows = _attention(rows, faults)
    beyond = (rows["window"] > 0) & (rows["length"] > rows["window"])
    yield ops.DecodeAttention, faults.drop(rows, beyond, "the window hides the length")


def _mla_prefill(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    # The source times DeepSeek-V3's head sizes only, and does not record them.
    yield ops.PrefillAttention, _attention(rows, faults).assign(head_dim=192, value_dim=128)


def _mla_decode(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    yield ops.MlaDecode, _attention(rows, faults)


def _mla_bmm(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    n, k = (512, 128) if rows["op_name"].iloc[0] == "mla_gen_pre" else (128, 512)
    rows = _with_format(rows, faults, quant="bmm_dtype")
    yield ops.BatchedGemm, rows.assign(m=rows["num_tokens"], n=n, k=k, batch=rows["num_heads"])


def _moe(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    rows = _with_format(rows, faults, quant="moe_dtype")
    rows = rows.assign(routing=rows["distribution"].map(ROUTINGS))
    rows = faults.drop(rows, rows["routing"].isna(), "an unknown routing distribution")
    # The source does not record gating. These are the Nemotron shapes, whose experts have none.
    ungated = (rows["topk"] == 22) | (rows["hidden_size"] == 2688)
    converted = rows.assign(
        tokens=rows["num_tokens"],
        hidden=rows["hidden_size"],
        width=rows["inter_size"] // rows["moe_tp_size"],
        experts=rows["num_experts"],
        top_k=rows["topk"],
        ep=rows["moe_ep_size"],
        matrices=3 - ungated,
        kernel=rows["kernel"] + " " + rows["moe_dtype"],
    )
    yield ops.Moe, converted


def _delta_rule(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    is_kimi = rows["op_name"].iloc[0] == "kda"
    rows = _in_one_phase(rows, faults)
    is_fused = rows["kernel"].isin(("kda_fused_decode", "fused_kda_decode"))
    rows = faults.drop(rows, is_fused, "a step fused with its convolution and norm")
    rows = faults.drop(rows, rows["kernel"].str.endswith("_qkv3"), "three eager convolutions")
    rows = rows.assign(
        heads=rows["num_v_heads"],
        key_dim=rows["head_k_dim"],
        value_dim=rows["head_v_dim"],
        rule="kimi_delta" if is_kimi else "gated_delta",
    )
    is_conv = rows["kernel"].str.contains("conv1d")
    if is_conv.any():
        width = 2 * rows["num_k_heads"] * rows["key_dim"] + rows["heads"] * rows["value_dim"]
        yield from _convolutions(rows.assign(width=width)[is_conv])
    yield ops.RecurrentPrefill, rows[~is_conv & rows["prefills"]]
    yield ops.RecurrentDecode, rows[~is_conv & ~rows["prefills"]]


def _mamba(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    """The source times only the convolution of a Mamba-2 layer."""
    rows = faults.drop(rows, ~rows["kernel"].str.contains("conv1d"), UNKNOWN_OP)
    width = 2 * rows["n_groups"] * rows["d_state"] + rows["nheads"] * rows["head_dim"]
    yield from _convolutions(_in_one_phase(rows.assign(width=width), faults))


def _in_one_phase(rows: pd.DataFrame, faults: RowFaults) -> pd.DataFrame:
    rows = rows.assign(tokens=rows["num_tokens"], prefills=rows["phase"] == "context")
    rows = faults.drop(rows, rows["phase"] == "verify", "a step that verifies drafts")
    batched = rows["prefills"] & (rows["batch_size"] > 1)
    return faults.drop(rows, batched, "a batch of prompts in a scan")


def _convolutions(rows: pd.DataFrame) -> Converted:
    rows = rows.assign(taps=rows["d_conv"])
    yield ops.ConvPrefill, rows[rows["prefills"]]
    yield ops.ConvDecode, rows[~rows["prefills"]]


def _hyper_connection(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    """The source times each half, for all of a layer's connections together."""
    key = ["engine", "hidden_size", "hc_mult", "num_tokens"]
    rows = rows.assign(seconds=rows["seconds"] / rows["num_sites"])
    is_post = rows["op_name"] == "post"
    post_s = rows[is_post].groupby(key)["seconds"].min().rename("post_s")
    rows = faults.drop(rows, is_post, "the second half, added to the first").join(post_s, on=key)
    rows = faults.drop(rows, rows["post_s"].isna(), "only the first half was timed")
    converted = rows.assign(
        tokens=rows["num_tokens"],
        hidden=rows["hidden_size"],
        streams=rows["hc_mult"],
        seconds=rows["seconds"] + rows["post_s"],
    )
    yield ops.HyperConnection, converted


def _encoder(rows: pd.DataFrame, _faults: RowFaults) -> Converted:
    sizes = {"batch": rows["batch_size"], "length": rows["isl"], "heads": rows["num_heads"]}
    yield ops.EncoderAttention, rows.assign(**sizes)


def _collective(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    op = COLLECTIVES[rows["op_name"].iloc[0]]
    rows = faults.drop(rows, rows["kernel"].str.endswith("_eager"), "eager rows time the launch")
    element_bytes = 2 - (rows["nccl_dtype"] == "int8") if "nccl_dtype" in rows else 2
    # Its NCCL rows come from nccl-tests, which it runs without a graph.
    rows = rows.assign(ranks=rows["num_gpus"], eager=rows["kernel"].str.upper() == "NCCL")
    yield op, rows.assign(size_bytes=rows["message_size"] * element_bytes)


def _with_format(rows: pd.DataFrame, faults: RowFaults, **column: str) -> pd.DataFrame:
    ((ours, theirs),) = column.items()
    rows = rows.assign(**{ours: rows[theirs].map(FORMATS)})
    return faults.drop(rows, rows[ours].isna(), "a number format that servesim lacks")


CONVERTERS: dict[str, Callable[[pd.DataFrame, RowFaults], Converted]] = {
    "gemm": _gemm,
    "scale_matrix": _quantize,
    "compute_scale": _quantize,
    "context_attention": _prefill,
    "generation_attention": _decode,
    "mla_context": _mla_prefill,
    "mla_generation": _mla_decode,
    "mla_gen_pre": _mla_bmm,
    "mla_gen_post": _mla_bmm,
    "moe": _moe,
    "gdn": _delta_rule,
    "kda": _delta_rule,
    "mamba2": _mamba,
    "mhc": _hyper_connection,
    "encoder_attention": _encoder,
    "moe_context": experts.grouped_moe,
    "moe_generation": experts.grouped_moe,
    "ll": experts.deepep_low_latency,
    "normal": experts.deepep_normal,
    "alltoall_dispatch": experts.nvlink_all_to_all,
    "alltoall_combine": experts.nvlink_all_to_all,
} | dict.fromkeys(COLLECTIVES, _collective)
"""By the source's `op_name`."""
