"""Small ops that reach every runner between them, in shapes that real kernels accept."""

from servesim import ops
from servesim.ops import Quant, Routing

BF16, FP8, FP8_BLOCK = Quant.BF16, Quant.FP8, Quant.FP8_BLOCK
FORMATS = (BF16, FP8, FP8_BLOCK, Quant.NVFP4, Quant.MXFP4, Quant.INT4)
COLLECTIVES = (ops.AllReduce, ops.AllGather, ops.ReduceScatter, ops.AllToAll, ops.Send)
POINTWISE = (ops.Norm, ops.Rope, ops.Activation, ops.Copy, ops.Sample, ops.ComputeScale)

# Those of a bf16 dense model come first, since a check that runs out of time skips the last.
EXAMPLES: list[ops.Op] = [
    *(op(13, 1024) for op in POINTWISE),
    ops.DecodeAttention(3, 70, BF16, 8, 2, 128),
    ops.PrefillAttention(3, 70, BF16, 8, 2, 128, 128),
    *(ops.Gemm(13, 256, 512, quant) for quant in FORMATS),
    *(ops.BatchedGemm(13, 256, 512, quant, 2) for quant in (BF16, FP8, FP8_BLOCK)),
    *(ops.Quantize(13, 1024, quant) for quant in (FP8, FP8_BLOCK, Quant.NVFP4)),
    *(op(2**14, 2) for op in COLLECTIVES),
    *(ops.MlaDecode(3, 70, kv, 16) for kv in (BF16, FP8)),
    ops.PrefillAttention(3, 70, BF16, 4, 4, 192, 128),
    ops.DecodeAttention(3, 70, FP8, 8, 2, 128),
    ops.PrefillAttention(3, 70, FP8, 8, 2, 128, 128),
    ops.PrefillAttention(3, 70, BF16, 8, 2, 64, 64, window=32),
    ops.SparsePrefill(1, 200, BF16, 64, top_k=128),
    *(ops.IndexScores(3, 70, FP8, 4, 128, queries) for queries in (0, 1)),
    *(ops.RecurrentDecode(13, 4, 128, 128, rule) for rule in ("mamba2", "gated_delta")),
    ops.RecurrentPrefill(70, 4, 128, 128, "gated_delta"),
    *(ops.Moe(13, 512, 256, 16, 2, 2, quant, Routing.POWER_LAW) for quant in FORMATS),
    ops.Moe(13, 512, 256, 16, 2, 1, BF16, Routing.BALANCED, matrices=2),
]
