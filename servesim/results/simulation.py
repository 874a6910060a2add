"""Runs one deployment under one load."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from servesim.deployment.deployment import Deployment, MakeAutoscaler, MakeRouter, MakeScheduler
from servesim.deployment.launch import launch_script, write_launch_script
from servesim.deployment.spec import DeploymentSpec, resolve
from servesim.engine import run
from servesim.errors import InputError
from servesim.model.spec import ModelSpec
from servesim.options.server import Server
from servesim.options.targets import Price, Targets
from servesim.options.traffic import Traffic
from servesim.results.bottleneck import Bottleneck, find_bottleneck
from servesim.results.columns import rows_of
from servesim.results.intervals import intervals
from servesim.results.metrics import RunMetrics
from servesim.results.sessions import session_figures
from servesim.units import Progress
from servesim.workload.images import with_image_tokens
from servesim.workload.load import build_trace
from servesim.workload.requests import Workload
from servesim.workload.trace import Trace


class RunResult(RunMetrics):
    """A run's figures, how far to trust them, and what held it back."""

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Where a real server's latencies and throughput fall, four times in five."""
        return intervals(self)

    @cached_property
    def bottleneck(self) -> Bottleneck | None:
        """The limit for which requests waited longest. None if they hardly waited."""
        return find_bottleneck(self)

    @property
    def notes(self) -> list[str]:
        """What a report must say about how the options and the load were taken."""
        spec, priorities = self.deployment.spec, self.workload.priorities
        notes = [*spec.notes, *([] if self.workload.images else text_only_note(spec.model))]
        priorities_differ = priorities is not None and priorities.min() < priorities.max()
        if priorities_differ and not spec.pools[-1].by_priority:
            notes.append("Priorities have no effect without --scheduling-policy priority.")
        elif spec.pools[-1].by_priority and not priorities_differ:
            notes.append("All requests have one priority, so they are served in order of arrival.")
        return notes

    @property
    def launch_command(self) -> str:
        """A shell script that starts what was simulated."""
        return launch_script(self.deployment.spec)

    def write_launch(self, path: Path | str) -> None:
        """What `--launch` writes."""
        write_launch_script(self.launch_command, Path(path))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        versus = self.versus_measured
        return self.metrics | {
            "trace": self.trace.to_dict(),
            "intervals": {name: list(ends) for name, ends in self.intervals.items()},
            "rejections": dict(self.rejections),
            "classes": self.classes,
            "sessions": self.workload.sessions and session_figures(self.session_columns),
            "prefix_hit_tokens_by_tier": self.outcomes.hits_by_tier(),
            "ttft_split_ms": self.ttft_split_ms,
            "bottleneck": self.bottleneck and vars(self.bottleneck),
            "versus_measured": None
            if versus is None
            else json.loads(versus.to_json(orient="index")),
            "timing_sources": self.breakdown.by_source,
            "time_by_op": self.breakdown.by_op,
            "memory_bytes": self.memory.as_dict(),
            "settings": self.deployment.settings(),
            "release": self.deployment.spec.pools[-1].release_name,
            "notes": self.notes,
            "unmodelled_flags": list(self.deployment.spec.unmodelled),
            "replicas": rows_of(self.replica_columns),
        }


def text_only_note(model: ModelSpec) -> list[str]:
    note = (
        f"{model.name} takes images, but this load is text only: its vision tower uses memory and "
        "no time. To run it, give --images-per-request and --image-size."
    )
    return [note] if model.vision else []


def simulate(
    server: Server | DeploymentSpec | Deployment,
    traffic: Traffic | Trace | Workload,
    *,
    ttft_ms: float | None = None,
    tpot_ms: float | None = None,
    price: Price = None,
    router: MakeRouter | None = None,
    scheduler: MakeScheduler | None = None,
    autoscaler: MakeAutoscaler | None = None,
    measure: bool = False,
    progress: Progress | None = None,
) -> RunResult:
    """Serve `traffic` on `server`. `router`, `scheduler` and `autoscaler` replace the built-in.

    `ttft_ms` and `tpot_ms` are the limits that a request must meet, and `price` is per GPU-hour.
    With `measure`, the kernels that the run needs are first timed on this machine's device.
    """
    if autoscaler and isinstance(server, Server):  # Its name lets the bounds on replicas apply.
        server = replace(server, autoscaler=getattr(autoscaler, "__name__", "custom"))
    source = resolve(server) if isinstance(server, Server) else server
    spec = source.spec if isinstance(source, Deployment) else source
    targets = Targets.of(ttft_ms, tpot_ms, price)
    prices = targets.prices_of([pool.gpu_source for pool in reversed(spec.pools)])
    encoder = spec.model.views
    given = build_trace(traffic, encoder) if isinstance(traffic, Traffic) else traffic
    trace = given if isinstance(given, Trace) else Trace(given, "Workload")
    workload = with_image_tokens(trace.workload, encoder).from_zero()
    if measure:
        from servesim.deployment.measuring import measured

        if isinstance(source, Deployment):
            raise InputError("A Deployment already has its timings. To measure, give its Server.")
        source = measured(source, workload, progress)
    deployment = source if isinstance(source, Deployment) else Deployment(source)
    cluster = deployment.cluster(router, scheduler, autoscaler)
    report = (lambda done: progress(done, len(workload))) if progress else None
    records = run(cluster, workload, progress=report)
    return RunResult(
        deployment, cluster, replace(trace, workload=workload), records, targets, prices
    )
