"""Predict the throughput and latency of LLM serving from measured GPU kernels."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

# Names load on first use, so that the command line starts quickly.
if TYPE_CHECKING:
    from servesim.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        # `from servesim import engine` asks here first, and must not load the whole API.
        if find_spec(f"servesim.{name}") or (name.startswith("_") and name != "__all__"):
            raise AttributeError(name)
        return getattr(import_module("servesim.api"), name)
