"""vLLM."""

from servesim.frameworks.vllm.pool import Vllm

__all__ = ["Vllm"]
