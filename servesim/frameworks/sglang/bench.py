"""What a result of SGLang's benchmark client says of the server that it measured."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from pydantic import ConfigDict, NonNegativeInt, PositiveInt

from servesim.errors import InputError
from servesim.files.documents import Excerpt, found_at, validated
from servesim.frameworks.base import OWN_OPTIONS
from servesim.frameworks.sglang.experts import SglangExperts
from servesim.frameworks.sglang.pool import Sglang
from servesim.frameworks.shell import above_one
from servesim.model.names import QUANT_NAMES
from servesim.options.server import KV_DTYPE_SYNONYMS, RELEASE, PrefillOptions

_ENGINE_OF_BACKEND = {"sglang": "sglang", "vllm": "vllm", "trt": "trtllm"}
_PREFILL_OPTIONS = [spec.name for spec in fields(PrefillOptions)]
_KEYS_OF_OWN_OPTIONS = {
    name: flag.removeprefix("--").replace("-", "_")
    for name, flag in Sglang.flags.items()
    if name in OWN_OPTIONS
}
_KV_DTYPES = {"auto": "auto", "bf16": "bf16", **KV_DTYPE_SYNONYMS}
_ROUTERS = {"round_robin": "round-robin"}
_ROUTERS |= dict.fromkeys(("total_requests", "total_tokens"), "least-loaded")
_CHAIN_DRAFTERS = (None, "EAGLE", "EAGLE3", "NEXTN")


def engine_of_backend(record: Mapping[str, Any]) -> tuple[str, bool]:
    """The engine that the client's back end was meant for, and whether no other speaks it."""
    backend = str(record.get("backend"))
    engine = _ENGINE_OF_BACKEND.get(backend.partition("-")[0], "sglang")
    return engine, backend in ("sglang", "sglang-native")


class Worker(Excerpt):
    """One server's arguments, as it resolved them. A key that its release lacks states nothing."""

    model_config = ConfigDict(extra="allow")

    version: str = ""
    model_path: str | None = None
    quantization: str | None = None
    disaggregation_mode: str | None = None
    tp_size: PositiveInt
    dp_size: PositiveInt = 1
    attn_dp_size: PositiveInt = 1
    enable_dp_attention: bool = False
    ep_size: PositiveInt | None = None
    pp_size: PositiveInt | None = None
    attn_cp_size: PositiveInt = 1
    dcp_size: PositiveInt = 1
    moe_dp_size: PositiveInt = 1
    load_balance_method: str = ""
    chunked_prefill_size: int | None = None
    max_running_requests: PositiveInt | None = None
    context_length: PositiveInt | None = None
    mem_fraction_static: float | None = None
    page_size: PositiveInt | None = None
    max_total_tokens: PositiveInt | None = None
    max_total_num_tokens: PositiveInt | None = None
    """What the pool held. `max_total_tokens` is the limit that was asked for."""
    attention_backend: str | None = None
    kv_cache_dtype: str | None = None
    disable_radix_cache: bool | None = None
    enable_hierarchical_cache: bool | None = None
    disable_overlap_schedule: bool | None = None
    graph_backend: str | None = found_at("cuda_graph_config.decode.backend")
    graph_max_batch: NonNegativeInt | None = found_at(
        "cuda_graph_config.decode.max_bs", "cuda_graph_max_bs_decode", "cuda_graph_max_bs"
    )
    disable_cuda_graph: bool = False
    disable_decode_cuda_graph: bool = False
    stream_interval: PositiveInt | None = None
    speculative_algorithm: str | None = None
    speculative_num_steps: NonNegativeInt | None = None
    speculative_eagle_topk: NonNegativeInt | None = None
    moe_a2a_backend: str | None = None
    enable_eplb: bool = False
    ep_num_redundant_experts: NonNegativeInt = 0
    moe_dense_tp_size: PositiveInt | None = None
    enable_dp_lm_head: bool | None = None
    enable_dynamic_chunking: bool = False
    enable_two_batch_overlap: bool = False
    enable_single_batch_overlap: bool = False
    enable_mixed_chunk: bool = False

    @property
    def ranks(self) -> int:
        """Of attention DP. Before `attn_dp_size`, a switch made `dp_size` mean them."""
        if self.attn_dp_size == 1 and self.enable_dp_attention:
            return self.dp_size
        return self.attn_dp_size

    @property
    def replicas(self) -> int:
        return self.dp_size if self.ranks == self.attn_dp_size else 1

    @property
    def blocks(self) -> int | None:
        tokens = self.max_total_num_tokens or self.max_total_tokens
        return tokens and tokens // (self.page_size or 1)

    @property
    def formats(self) -> tuple[str, ...] | None:
        """As `BenchRun.formats`, with the likeliest first."""
        if self.quantization is None:
            return () if "quantization" in self.model_fields_set else None
        return QUANT_NAMES.get(self.quantization)

    def check(self, where: str) -> None:
        """Refuse what would otherwise be taken for another server."""
        if self.tp_size % self.ranks:
            raise InputError(
                f"{where}tp_size is {self.tp_size}, which {self.ranks} attention-DP ranks do not "
                "divide. Give the file as SGLang wrote it."
            )
        unknown = [key for key in ("attn_cp_size", "moe_dp_size") if vars(self)[key] > 1]
        if self.kv_cache_dtype not in (None, *_KV_DTYPES):
            unknown.append("kv_cache_dtype")
        if self.speculative_algorithm not in _CHAIN_DRAFTERS:
            unknown.append("speculative_algorithm")
        if unknown:
            raise InputError(
                f"{where}{unknown[0]} is {vars(self)[unknown[0]]}, which servesim does not model. "
                "Benchmark a server without it."
            )

    def settings(self) -> dict[str, Any]:
        chunk, is_pipeline = self.chunked_prefill_size, (self.pp_size or 1) > 1
        is_eager = self.disable_cuda_graph or self.disable_decode_cuda_graph
        is_release = RELEASE.match(self.version) and not self.version.startswith("0.0.0")
        # The fraction that it reports already leaves room for AITER, which a pool would do again.
        is_sized = self.max_total_tokens or self.attention_backend == "aiter"
        settings = {
            **{name: getattr(self, key, None) for name, key in _KEYS_OF_OWN_OPTIONS.items()},
            "engine": "sglang",
            "engine_version": self.version if is_release else None,
            # tp_size counts the GPUs of all ranks, and the chunk is one rank's.
            "tp": self.tp_size // self.ranks,
            "attention_dp": self.ranks,
            "ep": self.ep_size,
            "pp": self.pp_size,
            "max_num_batched_tokens": chunk * self.ranks if chunk and chunk > 0 else None,
            "enable_chunked_prefill": None if chunk is None else chunk > 0,
            "max_num_seqs": self.max_running_requests,
            "max_model_len": self.context_length,
            "gpu_memory_utilization": self.mem_fraction_static,
            "block_size": self.page_size,
            "num_gpu_blocks_override": self.blocks if is_sized else None,
            "kv_cache_dtype": _KV_DTYPES.get(str(self.kv_cache_dtype)),
            "enable_prefix_caching": _opposite(self.disable_radix_cache),
            "async_scheduling": None if is_pipeline else _opposite(self.disable_overlap_schedule),
            "graph_max_batch": (
                0 if is_eager or self.graph_backend == "disabled" else self.graph_max_batch
            ),
            "stream_interval": self.stream_interval,
            "draft_tokens": self.speculative_num_steps,
            "dynamic_chunking": (self.enable_dynamic_chunking and is_pipeline) or None,
            "dcp": above_one(self.dcp_size),
            **self._expert_settings(),
        }
        # A router reports one of its servers, so a single replica here rules out no others.
        if self.replicas > 1:
            router = _ROUTERS.get(self.load_balance_method)
            settings |= {"replicas": self.replicas, "router": router}
        settings = {name: value for name, value in settings.items() if value is not None}
        if "speculative_algorithm" in self.model_fields_set and not self.speculative_algorithm:
            settings["draft_tokens"] = 0
        if self.enable_hierarchical_cache is False:
            settings["kv_offload_gib"] = None
        if self.disaggregation_mode == "null":
            settings |= dict.fromkeys(_PREFILL_OPTIONS)
        return settings

    def _expert_settings(self) -> dict[str, Any]:
        has_ep, backend = (self.ep_size or 1) > 1, self.moe_a2a_backend
        sends = has_ep and backend in SglangExperts.kernels
        settings: dict[str, Any] = {
            "all2all_backend": backend if sends or (has_ep and backend == "none") else None,
            "batch_overlap": (sends and self.enable_two_batch_overlap) or None,
        }
        if has_ep and (self.enable_eplb or self.ep_num_redundant_experts):
            settings["enable_eplb"] = self.enable_eplb or None
            settings["redundant_experts"] = self.ep_num_redundant_experts
        if self.ranks > 1 and self.enable_dp_lm_head is not None:
            settings["dp_lm_head"] = self.enable_dp_lm_head
            settings["dp_dense_layers"] = self.moe_dense_tp_size == 1
        return settings

    def unused(self) -> Iterator[str]:
        """The arguments that change its speed, and that `settings` does not carry over."""
        used = self._expert_settings()
        switches = ["single_batch_overlap", "mixed_chunk"]
        switches += [] if used["batch_overlap"] else ["two_batch_overlap"]
        yield from (f"enable_{name}" for name in switches if vars(self)[f"enable_{name}"])
        if self.moe_a2a_backend not in (None, "none", used["all2all_backend"]):
            yield f"moe_a2a_backend {self.moe_a2a_backend}"
        if (self.speculative_eagle_topk or 1) > 1:
            yield f"speculative_eagle_topk {self.speculative_eagle_topk}"
        if self.formats is None and self.quantization:
            yield f"quantization {self.quantization}"


class ServerInfo(Excerpt):
    """The servers behind the client's address. Those of an ordinary deployment are in `decode`."""

    prefill: list[Worker] = []
    decode: list[Worker] = []

    @property
    def workers(self) -> list[Worker]:
        return self.decode + self.prefill

    def settings(self) -> dict[str, Any]:
        """A setting that the pools cannot have separately is the decode pool's."""
        settings = _pool_settings(self.decode)
        if not self.prefill:
            return settings
        prefill = _pool_settings(self.prefill)
        if self.decode:  # Then all the servers are listed.
            for pool in (settings, prefill):
                pool.setdefault("replicas", 1)
        for name in ("engine", "engine_version", "enable_prefix_caching"):
            if name in prefill:
                settings[name] = prefill[name]
        own = {f"prefill_{name}": value for name, value in prefill.items()}
        return settings | {name: own[name] for name in _PREFILL_OPTIONS if name in own}

    def required(self) -> dict[str, str]:
        """The options that only a flag can give, each with the reason."""
        if not self.decode:
            return {"tp": "its server_info describes only a prefill server"}
        if not self.prefill and self.decode[0].disaggregation_mode == "decode":
            return {"prefill_tp": "its server_info describes only a decode server"}
        return {}


def read_server_info(name: str, record: Mapping[str, Any]) -> ServerInfo | None:
    info, where = record.get("server_info"), f"{name}: server_info."
    if not isinstance(info, dict):
        return None
    if "tp_size" in info:
        worker = validated(Worker, info, where)
        is_prefill = worker.disaggregation_mode == "prefill"
        servers = ServerInfo(prefill=[worker]) if is_prefill else ServerInfo(decode=[worker])
    else:
        servers = validated(ServerInfo, info, where)
    for worker in servers.workers:
        worker.check(where)
    for role, pool in vars(servers).items():
        if len({(w.tp_size, w.ranks, w.ep_size, w.pp_size) for w in pool}) > 1:
            raise InputError(f"{where}{role} has servers of several layouts. A pool has only one.")
    return servers if servers.workers else None


def _pool_settings(workers: list[Worker]) -> dict[str, Any]:
    settings = workers[0].settings() if workers else {}
    if len(workers) > 1:
        settings["replicas"] = sum(worker.replicas for worker in workers)
    return settings


def _opposite(switch: bool | None) -> bool | None:
    return None if switch is None else not switch
