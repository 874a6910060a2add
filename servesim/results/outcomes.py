"""How requests ended, and the figures of any group of them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servesim.engine import PS_PER_S, Rejection
from servesim.engine.records import Rows
from servesim.errors import InputError
from servesim.options.targets import Slo
from servesim.results.latency import Latencies, latency_figures, statistics
from servesim.workload.requests import Floats, Workload

Mask = NDArray[np.bool_]
"""Picks some of a run's requests."""

STATUS = {
    Rejection.NONE: "completed",
    Rejection.NO_INPUT: "rejected: no input tokens",
    Rejection.NO_OUTPUT: "rejected: no output tokens",
    Rejection.CONTEXT_LIMIT: "rejected: over the context limit (--max-model-len)",
    Rejection.KV_POOL: "rejected: larger than the KV pool",
    Rejection.TOKEN_BUDGET: "rejected: over the token budget, without --enable-chunked-prefill",
    Rejection.SHED: "shed",
    Rejection.TIMED_OUT: "timed out",
}
TIER_COLUMNS = {
    "cpu": "offload_hit_tokens",
    "disk": "disk_hit_tokens",
    "shared": "shared_hit_tokens",
}
"""The tiers of prefix cache beyond the GPU's, and their columns in the records."""


def class_slos(workload: Workload, slo: Slo) -> list[Slo]:
    """The limits of each class. One that a class does not set is the run's."""
    return [
        Slo(ttft_ms=member.ttft_ms or slo.ttft_ms, tpot_ms=member.tpot_ms or slo.tpot_ms)
        for member in (workload.classes.members if workload.classes else ())
    ]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each request was completed, rejected, shed or timed out."""

    workload: Workload
    rows: Rows
    slo: Slo

    @cached_property
    def latencies(self) -> Latencies:
        return Latencies.of(self.rows, self.workload.output_tokens)

    @cached_property
    def completed(self) -> Mask:
        return ~self.rows["rejection"].astype(np.bool_)

    @cached_property
    def lost(self) -> Mask:
        """Those that were shed or timed out, and so could have been served under less load."""
        return np.isin(self.rows["rejection"], (Rejection.SHED, Rejection.TIMED_OUT))

    @cached_property
    def end_ps(self) -> int:
        """When the last request ended. A rejected one takes none of the server's time."""
        return int(self.rows["finish_ps"].max(initial=0, where=self.completed | self.lost))

    @cached_property
    def meets_slo(self) -> Mask | None:
        """Whether each request completed within its limits. None if no request has a limit."""
        classes = self.workload.classes
        slos = class_slos(self.workload, self.slo) if classes else [self.slo]
        if not any(slo.has_limits for slo in slos):
            return None
        limits_ms = np.array([(slo.ttft_ms or inf, slo.tpot_ms or inf) for slo in slos])
        return self.latencies.within(*limits_ms[classes.codes if classes else 0].T)

    def reasons(self) -> Counter[str]:
        """Why requests did not complete."""
        counts = np.bincount(self.rows["rejection"], minlength=len(Rejection))
        return +Counter({STATUS[why]: int(counts[why]) for why in Rejection if why})

    def hits_by_tier(self) -> dict[str, int]:
        """The prompt tokens of completed requests that each tier of the prefix cache gave."""
        hits, *beyond = (
            int(self.rows[column].sum(where=self.completed))
            for column in ("hit_tokens", *TIER_COLUMNS.values())
        )
        return {"gpu": hits - sum(beyond)} | dict(zip(TIER_COLUMNS, beyond, strict=True))

    def figures(self, among: Mask | slice = slice(None)) -> dict[str, Any]:
        """Counts, rates and latencies under `vllm bench serve`'s names. None where undefined.

        Tokens and latencies are those of completed requests. Rates are over the whole run.
        """
        ended = np.bincount(self.rows["rejection"][among], minlength=len(Rejection)).tolist()
        shed, timed_out, failed = ended[Rejection.SHED], ended[Rejection.TIMED_OUT], sum(ended[1:])
        completed, per_s = self.completed[among], self._per_second[among]
        inputs, outputs = self.workload.input_tokens[among], self.workload.output_tokens[among]
        meets = None if self.meets_slo is None or not len(completed) else self.meets_slo[among]
        latencies = self.latencies
        return {
            "completed": ended[Rejection.NONE],
            "failed": failed,
            "rejected": failed - shed - timed_out,
            "shed": shed,
            "timed_out": timed_out,
            "total_input_tokens": int(inputs.sum(where=completed)),
            "total_output_tokens": int(outputs.sum(where=completed)),
            "request_throughput": float(per_s.sum()),
            "output_throughput": float(outputs @ per_s),
            "total_token_throughput": float(inputs @ per_s + outputs @ per_s),
            **latency_figures("ttft_ms", statistics(latencies.ttft_ms[among])),
            **latency_figures("tpot_ms", statistics(latencies.tpot_ms[among])),
            **latency_figures("e2el_ms", statistics(latencies.e2e_ms[among])),
            "preemptions": int(self.rows["preemptions"][among].sum()),
            "prefix_hit_tokens": int(self.rows["hit_tokens"][among].sum(where=completed)),
            "slo_attainment": None if meets is None else float(meets.mean()),
            "request_goodput": None if meets is None else float(per_s.sum(where=meets)),
        }

    def by_class(self) -> dict[str, dict[str, Any]] | None:
        """Each class's limits and `figures`. None if the load has no classes."""
        if not (classes := self.workload.classes):
            return None
        by_name = {}
        slos = class_slos(self.workload, self.slo)
        for code, (name, slo) in enumerate(zip(classes.names, slos, strict=True)):
            own = classes.codes == code
            by_name[name] = {"requests": int(own.sum()), **vars(slo), **self.figures(own)}
            if not slo.has_limits:
                by_name[name] |= {"slo_attainment": None, "request_goodput": None}
        return by_name

    @cached_property
    def window_ps(self) -> tuple[int, int]:
        """From when and until when rates are measured."""
        workload = self.workload
        if not (workload.steady_state and self.completed.any()):
            return 0, self.end_ps
        since = self.rows["first_token_ps"][workload.session_starts[: workload.concurrency]].max()
        if (until := self.rows["sent_ps"].max()) <= since:
            raise InputError(
                "There is no steady state: the last request is sent before every client has "
                "a first token. Raise --num-requests."
            )
        return int(since), int(until)

    @cached_property
    def _per_second(self) -> Floats:
        """What each request adds to the requests that are completed per second."""
        workload, completed = self.workload, self.completed
        if not completed.any():
            return np.zeros(len(completed))
        if not workload.steady_state:
            return completed / (self.end_ps / PS_PER_S)
        first, last = self.rows["first_token_ps"], self.rows["finish_ps"]
        since, until = self.window_ps
        # A reply's tokens are taken to come evenly between its first and its last.
        done = [((at - first + 1) / (last - first + 1)).clip(0, 1) for at in (since, until)]
        per_second: Floats = completed * (done[1] - done[0]) / (float(until - since) / PS_PER_S)
        return per_second
