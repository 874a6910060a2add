"""The page size that SGLang's attention kernels choose."""

from servesim.hardware.gpu import Gpu
from servesim.model.attention import BlockSparse, Gqa
from servesim.model.latent import Indexer
from servesim.model.spec import ModelSpec

BACKEND_PAGES = {"fa3": 1, "flashinfer": 1, "triton": 1, "flashmla": 64}
"""By `--attention-backend`, for a model that needs no page of its own."""
_TRTLLM_HEAD_DIMS = (64, 128, 256, 512)


def model_page(model: ModelSpec) -> int | None:
    """Sparse attention selects whole pages, on any GPU."""
    for block in model.blocks:
        if isinstance(block, Indexer):
            return 64 * block.pool
        if isinstance(block, BlockSparse):
            return 128
    return 256 if model.has_compressed_kv else None


def gpu_page(model: ModelSpec, gpu: Gpu) -> int:
    """SM100 runs TensorRT-LLM's kernels, or FlashAttention-4 for the heads that those lack."""
    if gpu.sm not in (100, 103):
        return 1
    heads = [(b.head_dim, b.value_dim or b.head_dim) for b in model.blocks if isinstance(b, Gqa)]
    return 64 if all(key == value and key in _TRTLLM_HEAD_DIMS for key, value in heads) else 128
