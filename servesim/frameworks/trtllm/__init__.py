"""TensorRT-LLM."""

from servesim.frameworks.trtllm.pool import TrtLlm

__all__ = ["TrtLlm"]
