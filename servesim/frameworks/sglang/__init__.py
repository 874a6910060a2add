"""SGLang."""

from servesim.frameworks.sglang.pool import Sglang

__all__ = ["Sglang"]
