"""Frozen op shapes, with their FLOPs and bytes. An op knows nothing of models or GPUs."""

from servesim.ops.attention import (
    DecodeAttention,
    IndexScores,
    MlaDecode,
    PrefillAttention,
    RecurrentDecode,
    RecurrentPrefill,
    SparsePrefill,
)
from servesim.ops.base import OP_TYPES, Kind, Op
from servesim.ops.collective import AllGather, AllReduce, AllToAll, Collective, ReduceScatter, Send
from servesim.ops.experts import (
    DeepEpLowLatency,
    DeepEpNormal,
    ExpertAllToAll,
    GroupedMoe,
    NvlinkAllToAll,
    Packing,
    Phase,
)
from servesim.ops.matmul import BatchedGemm, Gemm, Moe, Routing
from servesim.ops.pointwise import (
    Activation,
    ComputeScale,
    Copy,
    Norm,
    Pointwise,
    Quantize,
    Rope,
    Sample,
)
from servesim.ops.quant import Quant

__all__ = [
    "OP_TYPES",
    "Activation",
    "AllGather",
    "AllReduce",
    "AllToAll",
    "BatchedGemm",
    "Collective",
    "ComputeScale",
    "Copy",
    "DecodeAttention",
    "DeepEpLowLatency",
    "DeepEpNormal",
    "ExpertAllToAll",
    "Gemm",
    "GroupedMoe",
    "IndexScores",
    "Kind",
    "MlaDecode",
    "Moe",
    "Norm",
    "NvlinkAllToAll",
    "Op",
    "Packing",
    "Phase",
    "Pointwise",
    "PrefillAttention",
    "Quant",
    "Quantize",
    "RecurrentDecode",
    "RecurrentPrefill",
    "ReduceScatter",
    "Rope",
    "Routing",
    "Sample",
    "Send",
    "SparsePrefill",
]
