"""Reads a `trtllm-serve` line and its YAML file."""

from collections.abc import Iterator
from typing import Any

from servesim.engine import Role
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.command import Command, turned_off
from servesim.frameworks.trtllm.launch import LORA_MODULES
from servesim.frameworks.trtllm.pool import TrtLlm
from servesim.units import GIB

_BALANCER = "moe-config.load-balancer"
_ROLES = {"context": Role.PREFILL, "generation": Role.DECODE}
_GRAPH_CAP, _BALANCE_TIMEOUT = 128, 50


class TrtLlmCommand(Command, pool=TrtLlm):
    entry_points = ("trtllm-serve", "tensorrt_llm.commands.serve")
    image = r"(?:.*/)?tensorrt[-_]llm(?:/release)?"
    variables = ("TRTLLM_", "TLLM_")

    def tidied(self, words: list[str]) -> list[str]:
        """--set PATH=VALUE sets a key of the file."""
        before = ["", *words]
        pairs = zip(before, words, strict=False)
        return [f"--{word}" if flag == "--set" else word for flag, word in pairs if word != "--set"]

    def role(self) -> Role:
        return self.args.choice("server-role", _ROLES) or Role.SERVER

    def joins_another(self) -> bool:
        return False

    def tp(self) -> int:
        return self.args.size("tp-size") // self.attention_dp()

    def attention_dp(self) -> int:
        return self.args.size("tp-size") if self.args.switch("enable-attention-dp") else 1

    def pp(self) -> int:
        return self.args.size("pp-size")

    def ep(self) -> int:
        return self.args.size("ep-size")

    def enable_prefix_caching(self) -> bool | None:
        return turned_off(self.args.switch("kv-cache-config.enable-block-reuse") is False)

    def async_scheduling(self) -> bool | None:
        return turned_off(self.args.switch("disable-overlap-scheduler"))

    def draft_tokens(self) -> int | None:
        keys = ("num-nextn-predict-layers", "max-draft-len")
        counts = [self.args.integer(f"speculative-config.{key}") for key in keys]
        return next(filter(None, counts), 1) if self.args.has("speculative-config") else None

    def graph_max_batch(self) -> int | None:
        args, section = self.args, "cuda-graph-config"
        if args.values.get(section, "absent") in (None, "null"):
            args.get(section)
            return 0
        caps = [args.integer(f"{section}.{key}") for key in ("batch-sizes", "max-batch-size")]
        pads = args.switch(f"{section}.enable-padding")
        args.get(section)
        if any(caps) and not pads:  # A cap that is given is simulated with padding.
            self.leave_out("cuda_graph_config without enable_padding")
        return next(filter(None, caps), _GRAPH_CAP if pads else None)

    def batch_wait_steps(self) -> int | None:
        """It waits only if both are above 0."""
        steps, ratio = map(self.as_typed, ("batch_wait_steps", "batch_wait_ratio"))
        return steps if steps and ratio else None

    def batch_wait_ratio(self) -> float | None:
        return self.as_typed("batch_wait_ratio") if self.batch_wait_steps() else None

    def dp_balance_timeout(self) -> int | None:
        return self._balanced("dp_balance_timeout", _BALANCE_TIMEOUT)

    def dp_balance_wait(self) -> int | None:
        return self._balanced("dp_balance_wait", None)

    def _balanced(self, option: str, default: int | None) -> int | None:
        steps: int | None = self.as_typed(option)
        if not self.args.switch("attention-dp-config.enable-balance"):
            return None
        return default if steps is None else steps

    def kv_offload_gib(self) -> float | None:
        return (self.args.number("kv-cache-config.host-cache-size") or 0) / GIB or None

    def enable_lora(self) -> bool | None:
        modules = self.args.values.get(key := "lora-config.lora-target-modules")
        if isinstance(modules, list) and set(map(str, modules)) == set(LORA_MODULES):
            self.args.get(key)
        self.args.get("lora-config.lora-dir")  # The load names the adapters.
        return self.args.has("lora-config") or None

    def all2all_backend(self) -> str | None:
        return self.environment.get("TRTLLM_FORCE_COMM_METHOD", "").lower() or None

    def implied(self, pool: PoolSpec) -> dict[str, Any]:
        options = super().implied(pool)
        if pool.experts.routed and (slots := self.args.integer(f"{_BALANCER}.num-slots")):
            self.args.get(f"{_BALANCER}.layer-updates-per-iter")
            redundant = slots - pool.experts.routed[0].experts
            options |= {"enable_eplb": True, "redundant_experts": redundant}
        return options

    def unmodelled(self) -> Iterator[str]:
        return (name for name in super().unmodelled() if name != "TRTLLM_FORCE_COMM_METHOD")

    def max_kv_tokens(self) -> int | None:
        return self.args.integer("kv-cache-config.max-tokens")
