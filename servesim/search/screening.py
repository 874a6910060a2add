"""Screening runs that decide which candidates are worth simulating in full."""

from collections.abc import Sequence
from math import inf

from servesim.search import tasks
from servesim.search.candidate import STRATEGIES, Candidate, Dropped
from servesim.search.enumeration import FEW_LAYOUTS, grouped
from servesim.search.goodput import Trial
from servesim.search.job import TaskRunner
from servesim.search.sizing import Sizing

_SHOWN = 8  # So many layouts are measured for their kind, wherever they rank.
_MARGIN = 4  # The levels by which a short run may misjudge one candidate against another.
_FINE_REQUESTS = 20_000  # Finalists are searched finely while one run of each adds up to this.
_RECHECK_REQUESTS = 16_000

Group = list[Candidate]
"""One layout, under its several batch limits and replica counts."""
Finalist = tuple[Candidate, int | None, bool]
"""With the level to start from, and whether to search finely."""


def by_bound(candidate: Candidate, sizing: Sizing) -> tuple[float, int]:
    """Orders candidates by their bounds. Those that can meet no limit go by how near they come."""
    return -max(1, candidate.capacity.idle_ratio), sizing.ceiling(candidate)


def diverse(ranked: Sequence[Candidate], count: int) -> list[int]:
    """Up to `count` places in a ranking: the first of each kind, from the coarsest kinds on."""
    chosen: dict[int, None] = {}
    for kinds in zip(*map(_kinds, ranked), strict=True):
        chosen |= dict.fromkeys(kinds.index(kind) for kind in dict.fromkeys(kinds))
    return sorted(list(chosen)[:count])


def near_misses(dropped: Sequence[Dropped], best: Trial, sizing: Sizing) -> list[Dropped]:
    """The nearest misses, which get a full run against the winner while such runs are cheap."""
    near = (
        drop
        for drop in dropped
        if drop.near_level >= best.level - 2 * _MARGIN
        and not tasks.ruled_out(drop.candidate, sizing, best.level + 1)
    )
    return sorted(near, key=lambda drop: -drop.near_level)[: _RECHECK_REQUESTS // best.requests]


def _kinds(candidate: Candidate) -> tuple[object, ...]:
    stack, layout, strategy = candidate.stack, candidate.last.spec.layout, candidate.strategy
    return stack, (stack, strategy), layout.ep, layout.tp if strategy == STRATEGIES[0] else strategy


class Screening:
    """Layouts are screened in rounds of fixed sizes, best bound first, against the best so far."""

    def __init__(self, candidates: Sequence[Candidate], runner: TaskRunner) -> None:
        self._runner, self._trials = runner, runner.job.trials
        self._sizing = sizing = self._trials.sizing
        ranked = sorted(candidates, key=lambda c: by_bound(c, sizing), reverse=True)
        groups = grouped(ranked, lambda candidate: candidate.layout)
        self._few = len(groups) <= FEW_LAYOUTS or bool(self._trials.search.layout)
        self._shown = {best.layout for best in self._to_show([group[0] for group in groups])}
        self.dropped: list[Dropped] = []
        self.finalists = self._finalists(self._screen([*map(self._defaults_first, groups)]))

    def _to_show(self, ranked: list[Candidate]) -> list[Candidate]:
        if self._few:
            return ranked
        firsts = [rivals[0] for rivals in grouped(ranked, lambda candidate: candidate.stack)]
        able = [candidate for candidate in ranked if candidate.capacity.idle_ratio <= 1]
        choices = [*able, *firsts] if able else ranked
        return [choices[place] for place in diverse(choices, max(_SHOWN, len(firsts)))]

    def _defaults_first(self, group: Group) -> Group:
        """Other batch limits must do better than the engine's own to replace them."""
        near = self._sizing.ceiling(group[0]) - _MARGIN
        close = (candidate for candidate in group if self._sizing.ceiling(candidate) >= near)
        first = next(
            (c for c in close if not (c.last.has_own_budget or c.last.has_own_slots)), group[0]
        )
        return [first, *(candidate for candidate in group if candidate is not first)]

    def _screen(self, groups: list[Group]) -> list[Trial]:
        runs: list[Trial] = []
        count = 2
        while groups:
            levels = [run.level for run in runs if run.verdict.meets]
            calls = (
                self._to_screen(g, max(levels) - _MARGIN if levels else None)
                for g in groups[:count]
            )
            results = self._runner.run("screening runs", tasks.screen, [c for c in calls if c[0]])
            self.dropped += [drop for _, lost in results for drop in lost]
            runs += [best for best, _ in results if best]
            groups, count = groups[count:], 2 * count
        return runs

    def _to_screen(self, group: Group, threshold: int | None) -> tuple[Group, int | None]:
        """What to screen of a layout. One that is shown anyway is never pruned."""
        shown = group[0].layout in self._shown
        uncapped = [candidate for candidate in group if not candidate.last.has_own_slots]
        likeliest = [group[0], *uncapped[: 1 if group[0].is_disaggregated else 3]]
        exempt = group if self._few else likeliest if shown else []
        entered = []
        for candidate in group:
            reason = tasks.ruled_out(
                candidate, self._sizing, -inf if threshold is None else threshold
            )
            if reason and candidate not in exempt:
                self.dropped.append(Dropped(candidate, "pruned", reason))
            else:
                entered.append(candidate)
        return entered, None if shown else threshold

    def _finalists(self, runs: list[Trial]) -> list[Finalist]:
        ranked = sorted(runs, key=lambda run: run.score, reverse=True)
        finalists: list[Finalist] = []
        spent = 0
        for place, run in enumerate(ranked):
            spent += self._trials.requests(run.candidate, run.rate)
            cheap = spent <= _FINE_REQUESTS or len(ranked) <= 4
            close = run.verdict.meets and run.level >= ranked[0].level - 2 * _MARGIN
            contends = close and (place < 2 or cheap)
            if contends or run.candidate.layout in self._shown:
                finely = contends or cheap
                finalists.append((run.candidate, run.level - (not finely), finely))
            else:
                self.dropped.append(tasks.beaten(run, ranked[0]))
        return finalists
