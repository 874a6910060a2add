"""Reads a `vllm serve` line."""

import re
from typing import Any

from servesim.engine import Role
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.command import Command
from servesim.frameworks.shell import above_one
from servesim.frameworks.vllm.pool import Vllm
from servesim.units import GIB

_LEVEL = "(?:-O|--compilation[-_]config)"
_ROLES = {"kv_producer": Role.PREFILL, "kv_consumer": Role.DECODE, "kv_both": Role.SERVER}


class VllmCommand(Command, pool=Vllm):
    entry_points = (
        *("vllm serve", "vllm.entrypoints.cli.main serve", "dynamo.vllm"),
        *("vllm.entrypoints.openai.api_server", "vllm.entrypoints.api_server"),
    )
    image = r"(?:.*/)?vllm(?:-openai[\w-]*)?"
    image_starts_server = True
    variables = ("VLLM_",)
    suffixes = {"k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}

    def tidied(self, words: list[str]) -> list[str]:
        """-O gives the optimization level. In older releases it was --compilation-config too."""
        shorthands = {rf"^{_LEVEL}=?(\d)$": r"--optimization-level=\1", r"^-O(?=[.=]|$)": "-cc"}
        for at, word in enumerate(words):
            if re.fullmatch(_LEVEL, word) and "".join(words[at + 1 : at + 2]).isdigit():
                word = "--optimization-level"
            for pattern, longhand in shorthands.items():
                word = re.sub(pattern, longhand, word)
            words[at] = word
        backend = self.environment.pop("VLLM_ALL2ALL_BACKEND", None)  # Before there was a flag.
        return [f"--all2all-backend={backend}", *words] if backend else words

    def role(self) -> Role:
        return self.args.choice("kv-transfer-config.kv-role", _ROLES) or Role.SERVER

    def joins_another(self) -> bool:
        ranks = map(self.args.peek, ("data-parallel-rank", "data-parallel-start-rank"))
        is_later = any(rank.strip("0").isdigit() for rank in ranks)
        return is_later or self.args.peek("headless") == "true" or super().joins_another()

    def tp(self) -> int:
        """Its prefill context parallelism adds GPUs, which our --tp counts."""
        return self.args.size("tensor-parallel-size") * (self.pcp() or 1)

    def pcp(self) -> int | None:
        return above_one(self.args.size("prefill-context-parallel-size"))

    def dcp(self) -> int | None:
        return above_one(self.args.size("decode-context-parallel-size"))

    def pp(self) -> int:
        return self.args.size("pipeline-parallel-size")

    def data_parallel_size(self) -> int:
        return self.args.size("data-parallel-size")

    def enable_expert_parallel(self) -> bool:
        return bool(self.args.switch("enable-expert-parallel"))

    def max_model_len(self) -> int | None:
        if self.args.choice("max-model-len", {"auto": True, "-1": True}):
            return None
        return self.args.integer("max-model-len")

    def draft_tokens(self) -> int | None:
        tokens = self.args.integer("speculative-config.num-speculative-tokens")
        # Without a count it drafts a token for each of the model's MTP layers, which is one.
        return tokens or (1 if self.args.has("speculative-config") else None)

    def graph_max_batch(self) -> int | None:
        args, mode = self.args, "compilation-config.cudagraph-mode"
        sizes = ("max-cudagraph-capture-size", "cudagraph-capture-sizes")
        caps = [
            args.integer(section + name)
            for name in sizes
            for section in ("", "compilation-config.")
        ]
        has_none = args.choice(mode, {"none": True, "0": True})
        is_unoptimized = not args.peek(mode) and args.choice("optimization-level", {"0": True})
        if args.switch("enforce-eager") or has_none or is_unoptimized:
            return 0
        if requests := args.integer("compilation-config.max-decode-cudagraph-capture-requests"):
            return requests
        tokens = next((cap for cap in caps if cap is not None), None)
        queries: int = 1 + (self.final("draft_tokens") or 0)
        return tokens and max(1, tokens // queries)

    def scheduling_policy(self) -> str | None:
        policy: str | None = self.args.choice("scheduling-policy", {"priority": "priority"})
        return policy

    def enable_lora(self) -> bool | None:
        self.args.get("lora-modules")  # The load names the adapters.
        return self.args.switch("enable-lora") or None

    def batch_overlap(self) -> bool | None:
        return self.args.switch("enable-dbo") or None

    def enable_eplb(self) -> bool | None:
        return self.args.switch("enable-eplb") or None

    def redundant_experts(self) -> int | None:
        names = ("eplb-config.num-redundant-experts", "num-redundant-experts")
        return max(self.args.integer(name) or 0 for name in names) if self.enable_eplb() else None

    def kv_cache_bytes(self) -> int | None:
        return self.args.integer("kv-cache-memory-bytes")

    def implied(self, pool: PoolSpec) -> dict[str, Any]:
        options = super().implied(pool)
        if isinstance(pool, Vllm):
            options |= self.backend_of(pool, "all2all-backend", pool.experts.own_backend)
        if not self.args.peek("max-model-len"):
            options["max_model_len"] = pool.max_model_len
        if not pool.model.has_experts and self.args.peek("data-parallel-size") not in ("", "1"):
            options["router"] = "least-loaded"
        if gib := self.args.number("kv-offloading-size") or self._connector_gib():
            options["kv_offload_gib"] = gib / (pool.layout.tp * pool.layout.pp)
        return options

    def _connector_gib(self) -> float | None:
        """The CPU tier of an offloading connector, alone or among others."""
        extra = self.args.values.get("kv-transfer-config.kv-connector-extra-config")
        inner = _member(extra, "connectors")
        connectors = inner if isinstance(inner, list) else []
        for config in (extra, *(_member(each, "kv_connector_extra_config") for each in connectors)):
            if size_bytes := _member(config, "cpu_bytes_to_use"):
                known = {"offloadingconnector": True, "multiconnector": True}
                self.args.choice("kv-transfer-config.kv-connector", known)
                has_size = self.final("kv_disk_gib") or self.final("kv_shared_gib")
                if _member(config, "secondary_tiers") and not has_size:
                    self.leave_out("secondary_tiers (give --kv-disk-gib or --kv-shared-gib)")
                return self.args.as_number("cpu_bytes_to_use", size_bytes) / GIB
        return None


def _member(document: object, key: str) -> object:
    return document.get(key) if isinstance(document, dict) else None
