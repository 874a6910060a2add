"""What a result of SGLang's `bench_serving` says of the server that it measured."""

from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, NonNegativeInt, PositiveInt

from servesim.files.documents import Spec

_ENGINE_OF_BACKEND = {"sglang": "sglang", "vllm": "vllm", "trt": "trtllm"}


def engine_of_backend(record: Mapping[str, Any]) -> tuple[str, bool]:
    """The engine that the client's back end was meant for, and whether no other speaks it."""
    backend = str(record.get("backend"))
    engine = _ENGINE_OF_BACKEND.get(backend.partition("-")[0], "sglang")
    return engine, backend in ("sglang", "sglang-native")


class ServerInfo(Spec):
    """Its arguments, as the server resolved them."""

    model_config = ConfigDict(extra="ignore")

    tp_size: PositiveInt
    dp_size: PositiveInt = 1
    ep_size: PositiveInt | None = None
    pp_size: PositiveInt | None = None
    enable_dp_attention: bool = False
    chunked_prefill_size: int | None = None
    max_running_requests: PositiveInt | None = None
    mem_fraction_static: float | None = None
    kv_cache_dtype: str = "auto"
    speculative_num_steps: NonNegativeInt | None = None

    def settings(self) -> dict[str, Any]:
        # With DP attention, tp_size counts the GPUs of all ranks, and the chunk is one rank's.
        ranks = self.dp_size if self.enable_dp_attention else 1
        settings = {
            "engine": "sglang",
            "tp": self.tp_size // ranks,
            "attention_dp": ranks,
            "ep": self.ep_size,
            "pp": self.pp_size,
            "max_num_batched_tokens": max(0, self.chunked_prefill_size or 0) * ranks,
            "max_num_seqs": self.max_running_requests,
            "gpu_memory_utilization": self.mem_fraction_static,
            "kv_cache_dtype": "fp8" if self.kv_cache_dtype.startswith("fp8") else None,
            "draft_tokens": self.speculative_num_steps,
            "replicas": self.dp_size if self.dp_size > ranks else None,
        }
        return {name: value for name, value in settings.items() if value}
