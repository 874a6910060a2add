"""Frozen op shapes, with their FLOPs and bytes. An op knows nothing of models or GPUs."""

from servesim.ops.attention import DecodeAttention, EncoderAttention, MlaDecode, PrefillAttention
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
from servesim.ops.lora import LoraExpand, LoraShrink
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
    SampleSorted,
    SampleTopP,
)
from servesim.ops.quant import Quant
from servesim.ops.recurrent import ConvDecode, ConvPrefill, RecurrentDecode, RecurrentPrefill
from servesim.ops.residual import HyperConnection
from servesim.ops.sparse import (
    BlockSparseDecode,
    BlockSparsePrefill,
    CompressedDecode,
    CompressedPrefill,
    IndexScores,
    PooledScores,
    SparseDecode,
    SparsePrefill,
)

__all__ = [
    "OP_TYPES",
    "Activation",
    "AllGather",
    "AllReduce",
    "AllToAll",
    "BatchedGemm",
    "BlockSparseDecode",
    "BlockSparsePrefill",
    "Collective",
    "CompressedDecode",
    "CompressedPrefill",
    "ComputeScale",
    "ConvDecode",
    "ConvPrefill",
    "Copy",
    "DecodeAttention",
    "DeepEpLowLatency",
    "DeepEpNormal",
    "EncoderAttention",
    "ExpertAllToAll",
    "Gemm",
    "GroupedMoe",
    "HyperConnection",
    "IndexScores",
    "Kind",
    "LoraExpand",
    "LoraShrink",
    "MlaDecode",
    "Moe",
    "Norm",
    "NvlinkAllToAll",
    "Op",
    "Packing",
    "Phase",
    "Pointwise",
    "PooledScores",
    "PrefillAttention",
    "Quant",
    "Quantize",
    "RecurrentDecode",
    "RecurrentPrefill",
    "ReduceScatter",
    "Rope",
    "Routing",
    "Sample",
    "SampleSorted",
    "SampleTopP",
    "Send",
    "SparseDecode",
    "SparsePrefill",
]
