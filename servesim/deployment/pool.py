"""One pool of like replicas: its ranks, memory, step cost and engine settings."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from servesim.deployment.constants import Constants
from servesim.deployment.cost import ReplicaCost, StageCost
from servesim.deployment.engines import RULES
from servesim.deployment.memory import Memory, block_settings, plan_memory
from servesim.deployment.stage import Call, Stage
from servesim.engine.config import Offload, Settings
from servesim.engine.cost import PS_PER_S
from servesim.errors import InputError
from servesim.hardware.gpu import Gpu
from servesim.kernels.timing import Timer
from servesim.model.block import Reach
from servesim.model.rank import Rank
from servesim.model.spec import ModelSpec
from servesim.ops import Op, Quant
from servesim.options.server import Server

GIB = 2**30
_PASSED_ON = (
    *("stream_interval", "recv_interval", "batch_wait_steps", "batch_wait_ratio"),
    *("dp_balance_timeout", "dp_balance_wait"),
)
_HOST_LINK_EFFICIENCY = 0.8

# Deployments that differ only in what a step does not see, such as replicas, share their curves.
_stage_cost = lru_cache(maxsize=128)(StageCost)


class DoesNotFit(InputError):
    """The weights leave no room for a KV pool."""


class PoolModel:
    """`server` describes this pool alone: its `prefill_*` fields are not read."""

    def __init__(
        self,
        server: Server,
        model: ModelSpec,
        gpu: Gpu,
        constants: Constants,
        timer: Timer,
        in_two_pools: bool = False,
    ) -> None:
        self.server, self.model, self.gpu, self.constants = server, model, gpu, constants
        self.rules = RULES[server.engine](server, gpu, in_two_pools, model.has_state)
        self.rules.check()
        self.rank = _rank(server, model, gpu)
        self.drafts = server.draft_tokens or 0
        given_rate = server.acceptance_rate
        self.acceptance_rate = constants.acceptance_rate if given_rate is None else given_rate
        emitted = sum(self.acceptance_rate**draft for draft in range(self.drafts + 1))
        self.acceptance_length = round(emitted * 64) / 64 if self.drafts else 1
        self.stages = tuple(
            Stage(model, self.rank, self.drafts, index, server.pp) for index in range(server.pp)
        )
        self.memory()  # A layout that does not divide or fit fails here.
        running = (self.rules.graphs, self.rules.overlap, self.acceptance_length)
        self.cost = ReplicaCost(
            [_stage_cost(stage, gpu, timer, constants, *running) for stage in self.stages]
        )

    @property
    def gpus_per_replica(self) -> int:
        return self.rank.stage_gpus * self.server.pp

    @property
    def max_model_len(self) -> int:
        return self.server.max_model_len or self.model.context

    @property
    def title(self) -> str:
        server = self.server
        sizes = {"TP": server.tp, "EP": server.ep, "DP": server.attention_dp, "PP": server.pp}
        layout = " ".join(f"{name}{size}" for name, size in sizes.items() if size > 1)
        replicas = f"{server.replicas} replicas of " if server.replicas > 1 else ""
        return f"{replicas}{self.gpus_per_replica} × {self.gpu.name} {layout}".rstrip()

    def resolved(self) -> dict[str, Any]:
        """The values of the options whose default depends on the model, GPU or engine."""
        rules, server = self.rules, self.server
        return {
            "quant": self.rank.quant.value,
            "kv_cache_dtype": self.rank.kv.value,
            "max_num_batched_tokens": server.max_num_batched_tokens or rules.defaults.token_budget,
            "max_num_seqs": server.max_num_seqs or rules.defaults.max_seqs,
            "max_model_len": self.max_model_len,
            "gpu_memory_utilization": rules.memory_fraction,
            "block_size": rules.block_size,
            "enable_prefix_caching": rules.prefix_caching,
            "enable_chunked_prefill": rules.chunked_prefill,
            "async_scheduling": rules.overlap,
            "graph_max_batch": max(rules.graphs.whole, default=0) // (1 + self.drafts),
            "stream_interval": server.stream_interval or 1,
            "draft_tokens": self.drafts,
            "acceptance_rate": self.acceptance_rate if self.drafts else None,
        }

    def memory(self) -> Memory:
        memory = plan_memory(self.stages, self.rules)
        if memory.blocks < 1:
            raise DoesNotFit(
                f"{self.model.name} in {self.rank.quant} does not fit on {self.gpus_per_replica} × "
                f"{self.gpu.name}: weights take {memory.weights / GIB:.1f} GiB and activations "
                f"{memory.activations / GIB:.1f} GiB of {memory.total / GIB:.1f} GiB per GPU, "
                f"leaving no KV cache at a memory fraction of {self.rules.memory_fraction:.2f}. "
                "Raise --tp or --pp, or use a narrower --quant."
            )
        return memory

    def settings(self) -> Settings:
        server, rules, memory = self.server, self.rules, self.memory()
        blocks = block_settings(memory, self.stages[-1], rules)
        if rules.token_budget <= self.drafts:
            raise InputError("--max-num-batched-tokens must exceed --draft-tokens on every rank.")
        given = server.given()
        return Settings(
            token_budget=rules.token_budget,
            max_seqs=rules.max_seqs,
            max_model_len=self.max_model_len,
            block_size=rules.block_size,
            **blocks,
            states_at_forks=rules.states_at_forks,
            chunked_prefill=rules.chunked_prefill,
            overlap=rules.overlap,
            prefix_caching=rules.prefix_caching,
            offload=self._offload(memory, blocks["num_blocks"] // memory.blocks),
            draft_tokens=self.drafts,
            acceptance_length=self.acceptance_length,
            max_prefill_tokens=max(16384, rules.token_budget),
            **{name: given[name] for name in _PASSED_ON if name in given},
        )

    def shapes(self) -> dict[Op, Op]:
        """Each shape of op that a step can run, at its smallest load and at its largest."""
        loads: dict[tuple[object, ...], list[Op]] = {}
        for op in (call.op for stage in self.stages for call in self._extreme_calls(stage)):
            loads.setdefault((type(op), op.shape), []).append(op)
        spans = (
            (ops[0], list(zip(*(op.point for op in ops), strict=True))) for ops in loads.values()
        )
        return {op.at(*map(min, axes)): op.at(*map(max, axes)) for op, axes in spans}

    def _extreme_calls(self, stage: Stage) -> Iterator[Call]:
        budget, memory = self.rules.token_budget, self.memory()
        seqs = min(self.rules.max_seqs, budget)
        longest = min(self.max_model_len, memory.blocks * memory.block_size)
        for tokens, requests, length in ((1, 1, 1), (budget, seqs, longest)):
            yield from stage.token_calls(tokens)
            yield from stage.expert_calls(tokens * self.rank.attention_dp)
            yield from stage.sampling_calls(requests)
            for reach in dict.fromkeys([Reach(), *(layers.block.reach for layers in stage.body)]):
                within = min(length, reach.tokens) if reach and reach.tokens else length
                yield from stage.decode_calls(reach, requests, within)
                # A sparse layer changes kernel just past its reach.
                for prompt in (within, min(within + 1, length), length):
                    yield from stage.prefill_calls(reach, 1, prompt)
                yield from stage.prefill_calls(reach, requests, tokens // requests)

    def _offload(self, memory: Memory, groups: int) -> Offload | None:
        if not self.server.kv_offload_gib:
            return None
        bytes_per_s = self.gpu.host_gb_s * 1e9 * _HOST_LINK_EFFICIENCY
        return Offload(
            blocks=int(self.server.kv_offload_gib * GIB // memory.block_bytes) * groups,
            token_ps=round(memory.kv_per_token / bytes_per_s * PS_PER_S),
        )


def _rank(server: Server, model: ModelSpec, gpu: Gpu) -> Rank:
    quant = Quant(server.quant or model.quant)
    if not gpu.supports(quant.precision):
        usable = ", ".join(q for q in Quant if gpu.supports(q.precision) and q != Quant.INT4_FP8)
        raise InputError(
            f"{gpu.name} has no {quant.precision} arithmetic for {quant}. For --quant use {usable}."
        )
    if not model.has_experts:
        server.refuse("ep", "attention_dp", because=f"to {model.name}, which has no experts")
    if (server.tp * server.attention_dp) % server.ep:
        raise InputError(
            f"--ep {server.ep} must divide the {server.tp * server.attention_dp} GPUs of a stage "
            "(--tp × --attention-dp). Raise one of those, or lower --ep."
        )
    if server.pp > model.layers:
        raise InputError(f"--pp {server.pp} exceeds the model's {model.layers} layers. Lower it.")
    declared = model.kv if quant == model.quant else "bf16"
    if (
        server.engine == "sglang"
        and gpu.sm >= 100
        and any(b.type == "indexer" for b in model.blocks)
    ):
        declared = "fp8"  # Its sparse kernels for Blackwell default to that.
    kv = declared if server.kv_cache_dtype in (None, "auto") else str(server.kv_cache_dtype)
    return Rank(
        model.hidden,
        quant,
        Quant(kv),
        model.dynamic_scales,
        server.tp,
        server.attention_dp,
        server.ep,
    )
