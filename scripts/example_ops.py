"""Small ops that reach every runner between them, in shapes that real kernels accept."""

from servesim import ops
from servesim.ops import Quant, Routing

BF16, FP8, FP8_BLOCK = Quant.BF16, Quant.FP8, Quant.FP8_BLOCK
RULES = {"mamba2": 64, "gated_delta": 128, "kimi_delta": 128}
"""With the size of their values."""
BLOCK_SPARSE = (ops.BlockSparseDecode, ops.BlockSparsePrefill)
COLLECTIVES = (ops.AllReduce, ops.AllGather, ops.ReduceScatter, ops.AllToAll, ops.Send)
POINTWISE = (
    *(ops.Norm, ops.Rope, ops.Activation, ops.Copy, ops.Sample, ops.ComputeScale),
    *(ops.SampleTopP, ops.SampleSorted),
)

# Those of a bf16 dense model come first, since a check that runs out of time skips the last.
EXAMPLES: list[ops.Op] = [
    *(op(13, 1024) for op in POINTWISE),
    ops.DecodeAttention(3, 70, BF16, 8, 2, 128),
    ops.PrefillAttention(3, 70, BF16, 8, 2, 128, 128),
    *(ops.Gemm(13, 256, 512, quant) for quant in Quant),
    ops.LoraShrink(24, 3, 256, 16),
    ops.LoraExpand(24, 3, 256, 16),
    *(ops.BatchedGemm(13, 256, 512, quant, 2) for quant in (BF16, FP8, FP8_BLOCK)),
    *(ops.Quantize(13, 1024, quant) for quant in Quant if quant.quantizes_input),
    *(op(2**14, 2) for op in COLLECTIVES),
    *(ops.MlaDecode(3, 70, kv, 16) for kv in (BF16, FP8)),
    *(ops.PrefillAttention(3, 70, kv, 4, 4, 192, 128) for kv in (BF16, FP8)),
    ops.DecodeAttention(3, 70, FP8, 8, 2, 128),
    ops.PrefillAttention(3, 70, FP8, 8, 2, 128, 128),
    ops.PrefillAttention(3, 70, BF16, 8, 2, 64, 64, window=32),
    *(ops.SparsePrefill(2, 200, kv, 64, top_k=64) for kv in (BF16, FP8)),
    *(ops.IndexScores(3, 70, FP8, 32, 128, queries) for queries in (0, 2)),
    ops.PooledScores(3, 70, FP8, 32, 128, queries=1),
    *(ops.SparseDecode(3, 70, kv, 16) for kv in (BF16, FP8)),
    *(ops.CompressedDecode(3, 200, kv, 16, 512, top_k=64) for kv in (BF16, FP8)),
    ops.CompressedPrefill(2, 150, FP8, 16, 512, top_k=512, ratio=4, window=128, index_width=4096),
    ops.CompressedPrefill(2, 150, BF16, 16, 512, top_k=0, ratio=16, window=32, index_width=0),
    *(op(2, 300, FP8, 16, 2, 128, index_dim=128, top_k=2048) for op in BLOCK_SPARSE),
    ops.EncoderAttention(3, 70, 4, 72),
    ops.HyperConnection(13, 256, 4),
    *(op(13, 256, 4) for op in (ops.ConvPrefill, ops.ConvDecode)),
    *(ops.RecurrentDecode(13, 4, 128, dim, rule) for rule, dim in RULES.items()),
    *(ops.RecurrentPrefill(70, 4, 128, dim, rule) for rule, dim in RULES.items()),
    *(ops.Moe(13, 512, 256, 16, 2, 2, quant, Routing.POWER_LAW) for quant in Quant),
    *(ops.Moe(13, 512, 192, 16, 2, 1, q, Routing.BALANCED, 2) for q in (BF16, Quant.NVFP4)),
    *(ops.GroupedMoe(13, 512, 256, 4, q, ops.Packing.MASKED) for q in (BF16, FP8, FP8_BLOCK)),
    *(
        op(2**14, 2, 8, ops.Phase.DISPATCH)
        for op in (ops.NvlinkAllToAll, ops.DeepEpNormal, ops.DeepEpLowLatency)
    ),
]
