"""Converts AIConfigurator's tables of wide expert parallelism."""

import pandas as pd

from servesim import ops
from servesim.kernels.cleaning import RowFaults
from servesim.kernels.importers.aiconfigurator_modules import Converted
from servesim.ops import Packing, Phase, Quant

_DEEPEP_SMS = 20
"""What SGLang gives DeepEP's normal kernels."""


def grouped_moe(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    """Only evenly loaded rows are kept, since an op states the busiest rank's load itself."""
    rows = faults.drop(rows, rows["distribution"] != "uniform", "an uneven load of unknown size")
    rows = faults.drop(rows, rows["moe_dtype"] != "fp8_block", "a format without grouped GEMMs")
    ranks, masked = rows["moe_ep_size"], rows["op_name"] == "moe_generation"
    rows = rows.assign(
        rows=rows["num_tokens"] * rows["topk"] // ranks,
        hidden=rows["hidden_size"],
        width=rows["inter_size"] // rows["moe_tp_size"],
        experts=rows["num_experts"] // ranks,
        quant=Quant.FP8_BLOCK,
        packing=masked.map({True: Packing.MASKED, False: Packing.CONTIGUOUS}),
    )
    if masked.all():
        few = rows["rows"] < 8 * rows["experts"]
        yield ops.GroupedMoe, faults.drop(rows, few, "too few rows for real routers to be even")
        return
    # At equal rows their time grows with all ranks' tokens, of which a real rank receives few.
    rows = faults.drop(rows, ranks > 2 * rows["topk"], "it sorts tokens that no rank receives")
    yield ops.GroupedMoe, faults.drop(rows, rows["rows"] < 8192, "eager rows time the launch")


def deepep_low_latency(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    for phase in Phase:
        yield ops.DeepEpLowLatency, _deepep(rows, phase, rows[f"{phase}_avg_t_us"])


def deepep_normal(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    rows = faults.drop(rows, rows["dispatch_sms"] != _DEEPEP_SMS, "another number of SMs")
    rows = faults.drop(rows, rows["node_num"] >= 8, "far slower than DeepEP's own figures")
    for phase in Phase:
        time_us = rows[f"{phase}_transmit_us"] + rows[f"{phase}_notify_us"]
        yield ops.DeepEpNormal, _deepep(rows, phase, time_us)


def _deepep(rows: pd.DataFrame, phase: Phase, time_us: "pd.Series[float]") -> pd.DataFrame:
    """Dispatch sends FP8, and combine returns bf16."""
    value_bytes = 1 if phase is Phase.DISPATCH else 2
    return rows.assign(
        size_bytes=rows["num_token"] * rows["hidden_size"] * value_bytes,
        ranks=rows["node_num"] * rows["node_gpus"],
        top_k=rows["num_topk"],
        phase=phase,
        seconds=time_us / 1e6,
    )


def nvlink_all_to_all(rows: pd.DataFrame, faults: RowFaults) -> Converted:
    superseded = (rows["kernel"] != "NVLinkOneSided") | (rows["moe_dtype"] != "nvfp4")
    rows = faults.drop(rows, superseded, "the two-sided kernel, which the one-sided replaces")
    dispatch = rows["op_name"] == "alltoall_dispatch"
    value_bytes = dispatch.map({True: Quant.NVFP4.input_bytes, False: 2})
    converted = rows.assign(
        size_bytes=rows["num_tokens"] * rows["hidden_size"] * value_bytes,
        ranks=rows["moe_ep_size"],
        top_k=rows["topk"],
        phase=dispatch.map({True: Phase.DISPATCH, False: Phase.COMBINE}),
    )
    yield ops.NvlinkAllToAll, converted
