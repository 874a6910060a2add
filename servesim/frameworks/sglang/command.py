"""Reads an SGLang server's command line."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.command import Command, turned_off
from servesim.frameworks.sglang.launch import DISK_SIZE_VARIABLE
from servesim.frameworks.sglang.pages import BACKEND_PAGES, model_page
from servesim.frameworks.sglang.pool import Sglang
from servesim.frameworks.shell import above_one
from servesim.units import GIB

_ROUTERS = dict.fromkeys(("total_requests", "total_tokens", "shortest_queue"), "least-loaded")
_ROLES = {"prefill": Role.PREFILL, "decode": Role.DECODE}
_DEFAULT_STEPS, _LLAMA_DEFAULT_STEPS = 3, 5


class SglangCommand(Command, pool=Sglang):
    entry_points = (
        *("sglang serve", "sglang.launch_server"),
        *("sglang_router.launch_server", "dynamo.sglang"),
    )
    image = r"(?:.*/)?sglang"
    variables = ("SGLANG_", "SGL_")
    model_flag = "model-path"
    suffixes = {"k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}

    def role(self) -> Role:
        return self.args.choice("disaggregation-mode", _ROLES) or Role.SERVER

    def tp(self) -> int:
        """Its --tp-size counts the GPUs of all attention-DP ranks."""
        gpus, ranks = self.args.size("tp-size"), self.attention_dp()
        if gpus % ranks:
            raise InputError(f"its {ranks} attention-DP ranks do not divide --tp-size {gpus}.")
        return gpus // ranks

    def attention_dp(self) -> int:
        is_old = self.args.switch("enable-dp-attention") and not self.args.peek("attn-dp-size")
        return self.args.size("dp-size" if is_old else "attn-dp-size")

    def replicas(self) -> int:
        return 1 if self.args.switch("enable-dp-attention") else self.args.size("dp-size")

    def pp(self) -> int:
        return self.args.size("pp-size")

    def ep(self) -> int | None:
        size = self.args.size("ep-size")
        return None if self.enable_expert_parallel() else size

    def enable_expert_parallel(self) -> bool | None:
        """Every all-to-all back end splits the experts over all of a stage."""
        is_old = self.args.switch("enable-ep-moe") or self.args.peek("enable-deepep-moe") == "true"
        return is_old or self.args.peek("moe-a2a-backend") not in ("", "none") or None

    def pcp(self) -> int | None:
        if self.args.peek("attn-cp-size") in ("", "1") or not self.args.switch("enable-prefill-cp"):
            return None
        self.args.get("cp-strategy")
        return self.args.size("attn-cp-size")

    def dcp(self) -> int | None:
        return above_one(self.args.size("dcp-size"))

    def router(self) -> str | None:
        router: str | None = self.args.choice("load-balance-method", _ROUTERS)
        return router

    def max_num_batched_tokens(self) -> int | None:
        chunk = self.args.integer("chunked-prefill-size")
        return chunk if chunk and chunk > 0 else None

    def enable_chunked_prefill(self) -> bool | None:
        chunk = self.args.peek("chunked-prefill-size")
        return turned_off(chunk.startswith("-") or chunk == "0")

    def enable_prefix_caching(self) -> bool | None:
        return turned_off(self.args.switch("disable-radix-cache"))

    def async_scheduling(self) -> bool | None:
        # Older releases overlap with drafting only under this variable.
        asked = self.environment.pop("SGLANG_ENABLE_SPEC_V2", "").lower() in ("1", "true")
        if self.args.switch("disable-overlap-schedule"):
            return False
        return True if asked and self.args.peek("speculative-algorithm") else None

    def draft_tokens(self) -> int | None:
        args = self.args
        steps = args.integer("speculative-num-steps")
        if args.peek("speculative-eagle-topk") in ("", "1"):  # It then verifies one chain.
            verified = args.integer("speculative-num-draft-tokens")
            steps = steps or (verified and verified - 1)
        return steps if args.peek("speculative-algorithm") else None

    def graph_max_batch(self) -> int | None:
        args, decode = self.args, "cuda-graph-config.decode"
        flags = (f"{decode}.bs", "cuda-graph-bs-decode", f"{decode}.max-bs", "cuda-graph-max-bs")
        caps = [args.integer(name) for name in flags]
        if not (
            args.switch("disable-cuda-graph")
            or args.switch("disable-decode-cuda-graph")
            or args.choice(f"{decode}.backend", {"disabled": True, "full": False})
            or args.choice("cuda-graph-backend-decode", {"disabled": True})
        ):
            return next((cap for cap in caps if cap is not None), None)
        args.get("disable-prefill-cuda-graph")
        args.choice("cuda-graph-backend-prefill", {"disabled": True})
        return 0

    def kv_offload_gib(self) -> float | None:
        """Without a size the CPU's tier is a multiple of the GPU's, which is not modelled."""
        if self.args.peek("hicache-size") in ("", "0"):
            return None
        gigabytes = self.args.number("hicache-size") or 0
        return gigabytes * 1e9 / GIB if self.args.switch("enable-hierarchical-cache") else None

    def kv_disk_gib(self) -> float | None:
        """Only the file back end is told its size. For another, the user's flag gives it."""
        args, size = self.args, self.environment.get(DISK_SIZE_VARIABLE, "")
        if args.peek("hicache-storage-backend") != "file" or not self.kv_offload_gib():
            size = ""
        size_bytes = args.as_number(DISK_SIZE_VARIABLE, size) if size else 0
        if size_bytes or self.overrides.get("kv_disk_gib") or self.overrides.get("kv_shared_gib"):
            args.get("hicache-storage-backend")
            args.choice("hicache-storage-prefetch-policy", {"wait_complete": True})
        return size_bytes / GIB or None

    def unmodelled(self) -> Iterator[str]:
        read = DISK_SIZE_VARIABLE if self.kv_disk_gib() else None
        return (name for name in super().unmodelled() if name != read)

    def scheduling_policy(self) -> str | None:
        """Whichever way its priorities run, those of a load are lower for the more urgent."""
        self.args.get("schedule-low-priority-values-first")
        self.args.choice("default-priority-value", {"0": True})
        return "priority" if self.args.switch("enable-priority-scheduling") else None

    def enable_lora(self) -> bool | None:
        self.args.choice("lora-target-modules", {"all": True, "['all']": True})
        has_paths = bool(self.args.get("lora-paths"))
        return self.args.switch("enable-lora") or has_paths or None

    def batch_overlap(self) -> bool | None:
        return self.args.switch("enable-two-batch-overlap") or None

    def enable_eplb(self) -> bool | None:
        return self.args.switch("enable-eplb") or None

    def redundant_experts(self) -> int | None:
        return self.args.integer("ep-num-redundant-experts") or (0 if self.enable_eplb() else None)

    def dp_lm_head(self) -> bool | None:
        return turned_off(not self.args.switch("enable-dp-lm-head"))

    def max_kv_tokens(self) -> int | None:
        return self.args.integer("max-total-tokens")

    def implied(self, pool: PoolSpec) -> dict[str, Any]:
        backend = "deepep" if self.args.switch("enable-deepep-moe") else "none"
        options = super().implied(pool) | self.backend_of(pool, "moe-a2a-backend", backend)
        if not model_page(pool.model):
            options["block_size"] = BACKEND_PAGES.get(self.args.peek("attention-backend"))
        keeps_mlps = self.args.choice("moe-dense-tp-size", {"1": True})
        if not keeps_mlps and pool.model.has_dense_mlps:
            options["dp_dense_layers"] = False
        if self.args.peek("speculative-algorithm") and pool.given.draft_tokens is None:
            is_llama = "llama" in pool.model.name.lower() and not pool.model.has_experts
            options["draft_tokens"] = _LLAMA_DEFAULT_STEPS if is_llama else _DEFAULT_STEPS
        if pool.role is Role.PREFILL and pool.chunked_prefill:
            options["max_num_batched_tokens"] = replace(
                pool, role=Role.SERVER
            ).max_num_batched_tokens
        has_dp = pool.layout.attention_dp > 1
        if has_dp and isinstance(pool, Sglang) and not pool.given.gpu_memory_utilization:
            fraction = pool.tuned(**options).engine_memory_fraction
            if fraction <= 0:
                raise InputError(
                    "SGLang's default memory fraction leaves nothing at this layout. "
                    "Add --mem-fraction-static."
                )
            options["gpu_memory_utilization"] = fraction
        return options
