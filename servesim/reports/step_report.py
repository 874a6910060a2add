"""The terminal report of one step."""

import re
from collections.abc import Iterator
from dataclasses import fields

from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from servesim.engine import Role
from servesim.options.base import flag
from servesim.options.server import FrameworkOptions, QueueOptions, ScalingOptions, TierOptions
from servesim.reports.text import facts, figure, percent, shares, show, table
from servesim.results.explanation import HOST, StepResult
from servesim.units import GIB

# These are accepted so that one --config file, or one line of flags, describes a server everywhere.
_BETWEEN_STEPS = (
    *("replicas", "prefill_replicas", "router", "kv_transfer_gb_s", "max_cpu_loras"),
    *("prefill_min_replicas", "prefill_max_replicas", "prefill_startup_s", "prefill_scale_target"),
    *("enable_prefix_caching", "enable_chunked_prefill", "stream_interval"),
    *(spec.name for spec in fields(FrameworkOptions)),
    *(spec.name for group in (QueueOptions, TierOptions, ScalingOptions) for spec in fields(group)),
)


def print_explanation(explanation: StepResult) -> None:
    show(explanation.deployment.spec.title, style="bold")
    show("", facts(_summary(explanation)))
    show("", _ops(explanation))
    show("", _memory(explanation))
    show("", facts(_capacity(explanation)))


def _summary(explanation: StepResult) -> Iterator[tuple[str, str]]:
    pool, step, ops = explanation.pool, explanation.step, explanation.ops
    where = ", in the prefill pool" if pool.spec.role is Role.PREFILL else ""
    yield "Step", step.title + where
    stages = f", through {pool.spec.layout.pp} stages" if pool.spec.layout.pp > 1 else ""
    yield "Time", f"{figure(explanation.step_ms)} ms{stages}"
    if pool.spec.draft_tokens and step.decode_count:
        per_token_ms = figure(explanation.step_ms / pool.acceptance_length)
        yield "Drafts", f"{pool.acceptance_length:.2f} tokens per decode, at {per_token_ms} ms each"
    if (watts := explanation.power_w) and (spec := pool.spec.gpu.power_w):
        energy_j = figure(ops["energy_j"].sum() * pool.spec.layout.stage_gpus)
        yield "Power", f"{watts:,.0f} W a GPU, of its {spec.limit:,.0f}; {energy_j} J for the step"
    for label, column in (("Kinds", "kind"), ("Bound by", "bound"), ("Timings", "source")):
        yield label, shares({str(k): v for k, v in ops.groupby(column)["share"].sum().items()})
    yield from (("Note", note) for note in explanation.deployment.spec.notes)
    given = explanation.deployment.spec.server().given()
    if unused := [flag(name) for name in given if name in _BETWEEN_STEPS]:
        yield "Not shown", f"{', '.join(unused)}, which only simulate can show"
    if others := [flag(name) for name in given if _is_for_other_steps(name, explanation)]:
        kind = "decodes" if step.prompt_len else "a prompt"
        yield "Not shown", f"{', '.join(others)}, which only a step with {kind} can show"


def _is_for_other_steps(name: str, explanation: StepResult) -> bool:
    if name in _BETWEEN_STEPS:
        return False
    if name == "acceptance_rate":
        return not explanation.step.decode_count
    if explanation.pool.spec.role is Role.PREFILL:
        return f"prefill_{name}" in explanation.deployment.spec.server().given()
    return name.startswith("prefill_")


def _ops(explanation: StepResult) -> Table:
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("calls", "ms", "share"))
    words = (Column(name, no_wrap=True) for name in ("bound", "source"))
    rows = Table(
        Column("Op, shape [kernel]", overflow="fold"),
        *numbers,
        *words,
        box=None,
        pad_edge=False,
        collapse_padding=True,
    )
    for layer, ops in explanation.ops.groupby("layer", sort=False):
        ms, share = f"{ops['ms'].sum():,.3f}", percent(ops["share"].sum())
        if layer == HOST:
            rows.add_row("host (the GPU waits)", "", ms, share, HOST, "fitted", style="bold")
            continue
        rows.add_row(str(layer), "", ms, share, style="bold")
        for op in ops.to_dict("records"):
            # A format or a rule says what it is without its field's name.
            shape = re.sub(r"\w+=(?=[a-z])", "", op["shape"])
            name = Text.assemble(f"{op['op']} {shape} ", (f"[{op['kernel']}]", "dim"))
            rows.add_row(
                Padding.indent(name, 2),
                f"{op['calls']:.4g}",
                f"{op['ms']:,.3f}",
                percent(op["share"]),
                op["bound"],
                op["source"],
            )
    rows.add_row("step", "", f"{explanation.step_ms:,.3f}", "100%", style="bold")
    return rows


def _memory(explanation: StepResult) -> Table:
    memory = explanation.memory
    parts = {
        "weights": memory.weights,
        "padding and rotary tables": memory.padding + memory.tables,
        **({"LoRA adapters": memory.adapters} if memory.adapters else {}),
        "activations": memory.activations,
        "CUDA graphs": memory.graphs,
        "CUDA and NCCL": memory.runtime,
        "KV pool": memory.kv_pool,
        "unused" if memory.unused >= 0 else "more than the GPU has": memory.unused,
        "total": memory.total,
    }
    rows = table("Memory per GPU", "GiB", "share")
    for name, size in parts.items():
        rows.add_row(name, f"{size / GIB:,.2f}", percent(size / memory.total))
    return rows


def _capacity(explanation: StepResult) -> Iterator[tuple[str, str]]:
    memory, ranks = explanation.memory, len(explanation.batches)
    yield "KV per token", f"{figure(memory.kv_per_token / 1024)} KiB on each GPU"
    if memory.state_per_request:
        size = figure(memory.state_per_request / 2**20)
        yield "State", f"{size} MiB per request, from the KV pool"
    blocks = f"{memory.blocks:,} blocks of {memory.block_size}"
    if ranks > 1:
        blocks += f" × {ranks} ranks"
    yield "KV capacity", f"{blocks} = {explanation.kv_capacity_tokens:,} tokens per replica"
