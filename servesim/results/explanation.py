"""One step of one deployment, op by op."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from servesim.cost.memory import Memory
from servesim.cost.step import Item
from servesim.deployment.deployment import Deployment
from servesim.deployment.pool import CompiledPool
from servesim.engine import FOREVER, Batch, Role
from servesim.engine.blocks import BlockRule
from servesim.errors import InputError
from servesim.kernels.roofline import roofline
from servesim.options.server import Server
from servesim.options.step import Step
from servesim.results.power import StepPower

HOST = "host"


def explain(server: Server | Deployment, step: Step | None = None) -> "StepResult":
    """Cost `step` as `simulate` would. With a prefill pool, prompts run there."""
    deployment = server if isinstance(server, Deployment) else Deployment(server)
    step = step or Step()
    pool = deployment.pools[0 if step.prompt_len else -1]
    if pool.spec.role is Role.PREFILL:
        step.refuse("decodes", because="beside a prompt that runs in a prefill pool")
    longest = max(step.prompt_len or 0, step.context_tokens if step.decode_count else 0)
    batches = _batches(pool, step)
    _check_fits(pool, batches[0], longest)
    return StepResult(deployment, pool, step, batches, pool.cost.seconds(batches) * 1e3)


@dataclass(frozen=True, eq=False)
class StepResult:
    deployment: Deployment
    pool: CompiledPool
    """The one that runs the step."""
    step: Step
    batches: list[Batch]
    """One for each attention-DP rank, the fullest first."""
    step_ms: float
    """In a pipeline, from the start of the first stage to the end of the last."""

    @property
    def memory(self) -> Memory:
        return self.pool.memory

    @property
    def kv_capacity_tokens(self) -> int:
        """Of one replica, over all its attention-DP ranks."""
        return self.pool.kv_capacity_tokens

    @cached_property
    def ops(self) -> pd.DataFrame:
        """A row for each op of each kind of layer, and one for the host. `ms` sums to `step_ms`."""
        items = [*_merged(self.pool.cost.itemise(self.batches))]
        rows = [*map(self._row, items)]
        host_ms = max(self.step_ms - sum(row["ms"] for row in rows), 0.0)
        host = {"layer": HOST, "op": HOST, "kind": HOST, "ms": host_ms, "source": "fitted"}
        ops = pd.DataFrame([*rows, host | {"shape": "", "kernel": "", "bound": HOST}])
        power = StepPower.of(self.pool.spec, items, self.batches, self.step_ms / 1e3)
        return ops.assign(share=ops["ms"] / self.step_ms, **power._asdict())

    @property
    def power_w(self) -> float | None:
        """Of one GPU, while such steps run back to back. None if its spec gives no power."""
        energy_j = float(self.ops["energy_j"].sum())
        return energy_j / self.step_ms * 1e3 if self.pool.spec.gpu.power_w else None

    def _row(self, item: Item) -> dict[str, Any]:
        op, call_s = item.op, item.seconds / item.times
        least = roofline(op, self.pool.spec.gpu)
        return {
            "layer": item.block,
            "op": op.table,
            "kind": op.kind.value,
            "shape": " ".join(f"{name}={value}" for name, value in vars(op).items()),
            "kernel": item.kernel,
            "calls": item.times,
            "call_us": call_s * 1e6,
            "ms": item.seconds * 1e3,
            "source": item.source.value,
            # An op with no traffic of its own is a further pass over another's input.
            "bound": least.bound if any(least) else "memory",
            "roofline_share": max(least) / call_s if call_s else None,
            "flops": float(op.flops),
            "bytes": float(op.bytes_moved),
            "precision": op.precision,
        }


def _merged(items: list[Item]) -> Iterator[Item]:
    """Layer by layer, with the calls of one op summed over stages and passes."""
    layers: defaultdict[str, defaultdict[object, list[Item]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for item in items:
        layers[item.block][item.op].append(item)
    for ops in layers.values():
        for alike in ops.values():
            if times := sum(item.times for item in alike):
                yield alike[0]._replace(times=times, seconds=sum(item.seconds for item in alike))


def _batches(pool: CompiledPool, step: Step) -> list[Batch]:
    ranks, context = pool.spec.layout.attention_dp, step.context_tokens
    spans = [
        min(context, span.tokens) if span.kind == "capped" else context % span.tokens
        for span in pool.cost.spans
    ]
    batches = []
    for rank in range(ranks):
        decodes = len(range(rank, step.decode_count, ranks))
        batch = Batch(decodes, decodes * context, [decodes * s for s in spans], [0] * len(spans))
        if step.prompt_len:
            batch.prefills_done = len(range(rank, step.prompts, ranks))
            chunk = (step.prompt_len - step.cached_len, step.cached_len)
            batch.chunks = [chunk] * batch.prefills_done
        batches.append(batch)
    return batches


def _check_fits(pool: CompiledPool, batch: Batch, longest: int) -> None:
    """Refuse a step that this server would never form."""
    settings, requests = pool.settings(), batch.decodes + len(batch.chunks)
    tokens = sum(new for new, _ in batch.chunks)
    if pool.spec.make_scheduler(settings).max_batch < FOREVER:  # Decodes draw on the budget.
        tokens += batch.decodes * (1 + settings.draft_tokens)
    rule = BlockRule(settings)
    lengths = [round(batch.context / batch.decodes)] * batch.decodes if batch.decodes else []
    # Cached tokens may be shared, so they count once.
    lengths += [new + (0 if at else past) for at, (new, past) in enumerate(batch.chunks)]
    block_tokens = rule.size / rule.groups
    held = block_tokens * sum(rule.in_all_groups(-(-each // rule.size)) for each in lengths)
    limits = (
        (longest, settings.max_model_len, "tokens of context", "--max-model-len"),
        (requests, settings.max_seqs, "requests on a rank", "--max-num-seqs"),
        (tokens, settings.token_budget, "new tokens on a rank", "--max-num-batched-tokens"),
        (held, round(settings.num_blocks * block_tokens), "tokens of KV on a rank", "--tp"),
    )
    for needed, limit, what, flag in limits:
        if needed > limit:
            raise InputError(
                f"This step has {needed:,.0f} {what}, over the limit of {limit:,}. "
                f"Give a smaller step, or raise {flag}."
            )
