"""Published timings of single kernels, on prompts longer than any in AIConfigurator's tables."""

from collections.abc import Iterator

import pandas as pd

from servesim.kernels.table import Table
from servesim.ops import Op, PrefillAttention, Quant

_LMSYS, _NVIDIA = "LMSYS blog, 2026-02-19", "TensorRT-LLM tech blog 16"
_MLA = PrefillAttention(1, 131072, Quant.FP8, 128, 128, 192, 128)
_GQA_BF16, _GQA_FP8 = (
    PrefillAttention(1, 65536, kv, 64, 4, 128, 128) for kv in (Quant.BF16, Quant.FP8)
)

_ROWS = (
    ("gb200", _MLA, "sglang", 0.277, _LMSYS),
    ("gb300", _MLA, "sglang", 0.205, _LMSYS),
    ("h200", _GQA_BF16, "trtllm", 0.1153, _NVIDIA),
    ("h200", _GQA_FP8, "trtllm", 0.0806, _NVIDIA),
    ("b200", _GQA_BF16, "trtllm", 0.0678, _NVIDIA),
    ("b200", _GQA_FP8, "trtllm", 0.0434, _NVIDIA),
)


def published_rows(gpu: str, op: type[Op]) -> Iterator[pd.DataFrame]:
    for name, timed, engine, seconds, source in _ROWS:
        if name == gpu and type(timed) is op:
            notes = {"engine": engine, "kernel": "published", "provenance": source}
            yield Table.of(gpu, op, pd.DataFrame([vars(timed) | notes | {"seconds": seconds}])).rows
