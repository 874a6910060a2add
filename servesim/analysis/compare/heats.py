"""Short runs that decide which candidates are worth simulating in full."""

from collections.abc import Sequence
from math import inf

from servesim.analysis.compare import tasks
from servesim.analysis.compare.candidate import STRATEGIES, Candidate, Dropped
from servesim.analysis.compare.entrants import FEW_LAYOUTS, grouped
from servesim.analysis.compare.goodput import Run
from servesim.analysis.compare.rounds import Rounds
from servesim.analysis.compare.sizing import Sizing

_SHOWN = 8  # So many layouts are measured for their kind, wherever they rank.
_MARGIN = 4  # The rungs by which a short run may misjudge one candidate against another.
_FINE_REQUESTS = 20_000  # Finalists are searched finely while one run of each adds up to this.
_CHALLENGE_REQUESTS = 16_000

Group = list[Candidate]
"""One layout, under its several batch limits and replica counts."""
Finalist = tuple[Candidate, int | None, bool]
"""With the rung to start from, and whether to search finely."""


def promise(candidate: Candidate, sizing: Sizing) -> tuple[float, int]:
    """Orders candidates by their bounds. Those that can meet no limit go by how near they come."""
    return -max(1, candidate.capacity.idle_strain), sizing.ceiling(candidate)


def diverse(ranked: Sequence[Candidate], count: int) -> list[int]:
    """Up to `count` places in a ranking: the first of each kind, from the coarsest kinds on."""
    chosen: dict[int, None] = {}
    for kinds in zip(*map(_kinds, ranked), strict=True):
        chosen |= dict.fromkeys(kinds.index(kind) for kind in dict.fromkeys(kinds))
    return sorted(list(chosen)[:count])


def challengers(dropped: Sequence[Dropped], best: Run, sizing: Sizing) -> list[Dropped]:
    """The nearest misses, which get a full run against the winner while such runs are cheap."""
    near = (
        drop
        for drop in dropped
        if drop.near_rung >= best.rung - 2 * _MARGIN
        and not tasks.hopeless(drop.candidate, sizing, best.rung + 1)
    )
    return sorted(near, key=lambda drop: -drop.near_rung)[: _CHALLENGE_REQUESTS // best.requests]


def _kinds(candidate: Candidate) -> tuple[object, ...]:
    stack, main, strategy = candidate.stack, candidate.main, candidate.strategy
    return stack, (stack, strategy), main.ep, main.tp if strategy == STRATEGIES[0] else strategy


class Heats:
    """Layouts race in waves of fixed sizes, the most promising first, against the best so far."""

    def __init__(self, candidates: Sequence[Candidate], rounds: Rounds) -> None:
        self._rounds, self._trials = rounds, rounds.job.trials
        self._sizing = sizing = self._trials.sizing
        ranked = sorted(candidates, key=lambda c: promise(c, sizing), reverse=True)
        groups = grouped(ranked, lambda candidate: candidate.layout)
        self._few = len(groups) <= FEW_LAYOUTS or bool(self._trials.search.layout)
        self._shown = {best.layout for best in self._to_show([group[0] for group in groups])}
        self.dropped: list[Dropped] = []
        self.finalists = self._finalists(self._race([*map(self._defaults_first, groups)]))

    def _to_show(self, ranked: list[Candidate]) -> list[Candidate]:
        if self._few:
            return ranked
        firsts = [rivals[0] for rivals in grouped(ranked, lambda candidate: candidate.stack)]
        able = [candidate for candidate in ranked if candidate.capacity.idle_strain <= 1]
        choices = [*able, *firsts] if able else ranked
        return [choices[place] for place in diverse(choices, max(_SHOWN, len(firsts)))]

    def _defaults_first(self, group: Group) -> Group:
        """Other batch limits must do better than the engine's own to replace them."""
        near = self._sizing.ceiling(group[0]) - _MARGIN
        close = (candidate for candidate in group if self._sizing.ceiling(candidate) >= near)
        first = next((c for c in close if not (c.main.token_budget or c.main.max_seqs)), group[0])
        return [first, *(candidate for candidate in group if candidate is not first)]

    def _race(self, groups: list[Group]) -> list[Run]:
        runs: list[Run] = []
        wave = 2
        while groups:
            rungs = [run.rung for run in runs if run.verdict.meets]
            calls = (self._heat(g, max(rungs) - _MARGIN if rungs else None) for g in groups[:wave])
            results = self._rounds.run("short runs", tasks.race, [c for c in calls if c[0]])
            self.dropped += [drop for _, lost in results for drop in lost]
            runs += [best for best, _ in results if best]
            groups, wave = groups[wave:], 2 * wave
        return runs

    def _heat(self, group: Group, bar: int | None) -> tuple[Group, int | None]:
        """A layout that is shown anyway has no bar, and enters its best hopes, however faint."""
        shown = group[0].layout in self._shown
        uncapped = [candidate for candidate in group if not candidate.main.max_seqs]
        hopes = [group[0], *uncapped[: 1 if group[0].prefill else 3]]
        wild_cards = group if self._few else hopes if shown else []
        entered = []
        for candidate in group:
            reason = tasks.hopeless(candidate, self._sizing, -inf if bar is None else bar)
            if reason and candidate not in wild_cards:
                self.dropped.append(Dropped(candidate, "pruned", reason))
            else:
                entered.append(candidate)
        return entered, None if shown else bar

    def _finalists(self, runs: list[Run]) -> list[Finalist]:
        ranked = sorted(runs, key=lambda run: run.merit, reverse=True)
        finalists: list[Finalist] = []
        spent = 0
        for place, run in enumerate(ranked):
            spent += self._trials.requests(run.candidate, run.rate)
            cheap = spent <= _FINE_REQUESTS or len(ranked) <= 4
            close = run.verdict.meets and run.rung >= ranked[0].rung - 2 * _MARGIN
            contends = close and (place < 2 or cheap)
            if contends or run.candidate.layout in self._shown:
                finely = contends or cheap
                finalists.append((run.candidate, run.rung - (not finely), finely))
            else:
                self.dropped.append(tasks.outrun(run, ranked[0]))
        return finalists
