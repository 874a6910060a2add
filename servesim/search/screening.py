"""Screening runs that decide which layouts are worth tuning and simulating in full."""

from collections import Counter
from collections.abc import Iterator, Sequence

from servesim.search import tasks
from servesim.search.candidate import STRATEGIES, Candidate, Dropped
from servesim.search.enumeration import grouped
from servesim.search.job import TaskRunner
from servesim.search.sizing import Sizing
from servesim.search.trials import Trial

MARGIN = 6
"""The levels by which a short run, and settings not yet tuned, may misjudge a layout."""

# How far a simulation may beat the even flow, which takes every request for the typical one. In a
# pipeline, prefills may pass beside the decodes, and a prefill pool's rate is no strict bound.
_SLACK = {"pipeline": 1.15, "disaggregated": 1.1}
_USUAL_SLACK = 1.05
_MOST_LOSSES = {"pipeline": 1, "disaggregated": 3}
_USUAL_LOSSES = 3


def by_promise(candidate: Candidate, sizing: Sizing) -> tuple[float, float]:
    """Orders candidates by what the step cost expects, or else by how near the limits they come."""
    capacity = candidate.capacity
    # A bound that is a little off may add or save a whole replica.
    levels = [sizing.ceiling(candidate, capacity.usable * error) for error in (0.9, 1, 1.1, 1.2)]
    return -max(1, capacity.idle_ratio), sum(levels)


def diverse(ranked: Sequence[Candidate], count: int) -> list[int]:
    """Up to `count` places in a ranking: the first of each kind, from the coarsest kinds on."""
    chosen: dict[int, None] = {}
    for kinds in zip(*map(_kinds, ranked), strict=True):
        chosen |= dict.fromkeys(kinds.index(kind) for kind in dict.fromkeys(kinds))
    return sorted(list(chosen)[:count])


def _kinds(candidate: Candidate) -> tuple[object, ...]:
    stack, layout, strategy = candidate.stack, candidate.last.spec.layout, candidate.strategy
    return stack, (stack, strategy), layout.ep, layout.tp if strategy == STRATEGIES[0] else strategy


class Screening:
    """Layouts are screened in rounds, one of each kind, against the best so far of their own stack.

    So the best of a stack does not depend on which others are searched. A plain layout has to
    beat only the plain ones.
    """

    def __init__(self, candidates: Sequence[Candidate], runner: TaskRunner) -> None:
        self._runner, self._sizing = runner, runner.job.trials.sizing
        self.runs: list[Trial] = []
        self.dropped: list[Dropped] = []
        self._losses: Counter[object] = Counter()
        ranked = sorted(candidates, key=lambda c: by_promise(c, self._sizing), reverse=True)
        plain = [c for c in ranked if c.is_plain and c.capacity.idle_ratio <= 1]
        stacks = grouped(ranked, lambda candidate: candidate.stack)
        firsts = list(dict.fromkeys([*(stack[0] for stack in stacks), *plain[:1]]))
        self._screen(firsts)
        queues = [iter(kind) for kind in grouped((c for c in ranked if c not in firsts), _kind)]
        while entered := [*filter(None, map(self._next, queues))]:
            self._screen(entered)

    def _screen(self, candidates: list[Candidate]) -> None:
        calls = [(candidate, self._floor(candidate)) for candidate in candidates]
        for found in self._runner.run("screening runs", tasks.screen, calls):
            if isinstance(found, Dropped):
                self.dropped.append(found)
                has_lost = found.status == "pruned"
            else:
                rival = self._rival(found.candidate)
                has_lost = not found.verdict.meets or bool(rival and rival.level >= found.level)
                self.runs.append(found)
            self._losses[_kind(found.candidate)] += has_lost

    def _next(self, queue: Iterator[Candidate]) -> Candidate | None:
        for candidate in queue:
            if not (reason := self._ruled_out(candidate)):
                return candidate
            self.dropped.append(Dropped(candidate, "pruned", reason))
        return None

    def _rival(self, candidate: Candidate) -> Trial | None:
        """The best of its stack or, if that is easier to beat, of the plain layouts like it."""
        passing = sorted((run for run in self.runs if run.verdict.meets), key=lambda r: -r.level)
        rivals = [next((run for run in passing if run.candidate.stack == candidate.stack), None)]
        if candidate.is_plain:
            rivals.append(next((run for run in passing if run.candidate.is_plain), None))
        return min(filter(None, rivals), key=lambda run: run.level) if all(rivals) else None

    def _floor(self, candidate: Candidate) -> int | None:
        """Where only the best of a stack goes on, it is no use to come near."""
        if (rival := self._rival(candidate)) is None:
            return None
        if self._runner.job.trials.is_costly(rival):
            return rival.level + (1 if self._sizing.demand else -MARGIN // 2)
        return rival.level - MARGIN

    def _ruled_out(self, candidate: Candidate) -> str | None:
        if candidate.capacity.idle_ratio > tasks.MOST_IDLE_RATIO:
            return "even a lone request would miss the limits"
        floor, slack = self._floor(candidate), _SLACK.get(candidate.strategy, _USUAL_SLACK)
        if floor is not None and self._sizing.ceiling(candidate, slack) < floor:
            return "even under an even flow of requests it would trail the best"
        if self._losses[_kind(candidate)] >= _MOST_LOSSES.get(candidate.strategy, _USUAL_LOSSES):
            return "layouts of its kind that promise more lost their screening runs"
        return None


def _kind(candidate: Candidate) -> tuple[object, ...]:
    return candidate.stack, candidate.strategy
