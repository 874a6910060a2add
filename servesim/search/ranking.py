"""Which screened layouts get a row, and the order of the rows."""

from collections.abc import Sequence

from servesim.search import tasks
from servesim.search.candidate import Candidate, Dropped
from servesim.search.enumeration import FEW_LAYOUTS, grouped
from servesim.search.figures import sized_for
from servesim.search.job import TaskRunner
from servesim.search.screening import MARGIN, Screening, by_promise, diverse
from servesim.search.trials import Trial, Trials

_TUNED_OF_A_STACK, _MEASURED_OF_A_STACK = 3, 2
_NEAR = 3
"""The levels by which a short run may misjudge a tuned layout."""
_ROWS, _ROW_REQUESTS = 8, 80_000
_AS_SAFE = 0.95
"""Cautious ends are estimates, and those within this share of each other count as equal."""


def merit(run: Trial, trials: Trials) -> float:
    """By the figure that was predicted. Higher is better."""
    if not run.verdict.meets:
        return 0
    if trials.search.rank_by == "energy":
        return float(1 / run.figures["energy_j_per_token"])
    return run.efficiency


def cautious_merit(run: Trial, trials: Trials) -> float:
    """By the cautious end of its interval."""
    sizing, figures = trials.sizing, run.figures
    if not (needed := sized_for(sizing, run, figures.get("goodput_low", 0))):
        return 0
    if trials.search.rank_by == "energy":
        return float(1 / figures["energy_j_per_token_high"])
    if sizing.demand:
        return run.efficiency * sizing.cost(run.candidate) / sizing.cost(needed)
    return float(run.efficiency * figures["goodput_low"] / figures["goodput"])


def ranked(runs: Sequence[Trial], trials: Trials) -> list[Trial]:
    """Best first at the cautious end. Of rows that are as safe, the better figure goes first."""
    by_figure = sorted(_by_score(runs), key=lambda run: -merit(run, trials))
    rest, order = [(run, cautious_merit(run, trials)) for run in by_figure], []
    while rest:
        safest = max(cautious for _, cautious in rest)
        place = next(at for at, (_, own) in enumerate(rest) if own >= _AS_SAFE * safest)
        order.append(rest.pop(place)[0])
    return order


class Ranking:
    """Each stack's leaders, the best plain layout and the recommendation are tuned in full."""

    def __init__(self, candidates: Sequence[Candidate], runner: TaskRunner) -> None:
        self._runner, self._sizing, search = runner, runner.job.trials.sizing, runner.job.search
        self._screened: dict[object, Trial] = {}
        self._rows: dict[object, Trial] = {}
        self._tuned: set[object] = set()
        self._leaders: set[object] = set()
        self._dropped: dict[object, Dropped] = {}
        shows_all = search.exhaustive or search.layout or len(candidates) <= FEW_LAYOUTS
        if shows_all:
            self._screen(candidates)
        else:
            screening = Screening(candidates, runner)
            self._keep([*screening.runs, *screening.dropped], self._screened)
        every = [*self._screened.values()]
        self._tune(every if search.exhaustive else self._near_the_best(MARGIN, _TUNED_OF_A_STACK))
        every = [*self._screened.values()]
        self._lead(every if search.exhaustive else self._near_the_best(_NEAR, _MEASURED_OF_A_STACK))
        self._measure(every if shows_all else self._for_contrast(), finely=False)
        while self.runs and (top := self.runs[0]).candidate.layout not in self._leaders:
            self._lead([self._screened[top.candidate.layout]])
        unfinished = [(top,) for top in self.runs[:1] if not top.is_tuned]
        self._keep(runner.run("full runs", tasks.tune_further, unfinished), self._rows)
        self._autoscale()

    @property
    def runs(self) -> list[Trial]:
        return ranked([*self._rows.values()], self._runner.job.trials)

    @property
    def dropped(self) -> list[Dropped]:
        """Every candidate that has no row."""
        dropped = dict(self._dropped)
        for rivals in grouped(_by_score([*self._screened.values()]), lambda r: r.candidate.stack):
            reason = f"{rivals[0].candidate.name} did better in screening runs"
            for run in rivals:
                dropped.setdefault(run.candidate.layout, Dropped(run.candidate, "pruned", reason))
        return [drop for layout, drop in dropped.items() if layout not in self._rows]

    def _near_the_best(self, levels: int, most: int) -> list[Trial]:
        """Of each stack, and among all plain layouts."""
        runs = _by_score([*self._screened.values()])
        chosen = [run for run in runs if run.candidate.is_plain and run.verdict.meets][:1]
        for best, *others in grouped(runs, lambda run: run.candidate.stack):
            near = (run for run in others if run.verdict.meets and run.level >= best.level - levels)
            leaders = [best, *near]
            if self._runner.job.trials.is_costly(best):
                # A plain layout has the narrower interval, and so wins if the two are level.
                level = (r for r in leaders if r.candidate.is_plain and r.level >= best.level - 1)
                leaders = [next(level, best)]
            chosen += leaders[:most]
        return [*{run.candidate.layout: run for run in chosen}.values()]

    def _affordable(self, run: Trial) -> int:
        """How many rows there may be, if their full runs are as long as this one's."""
        trials = self._runner.job.trials
        requests = trials.length(run.load, run.lifetime_s, is_full=True).requests
        return min(max(2, int(_ROW_REQUESTS / trials.load.work / requests)), _ROWS)

    def _for_contrast(self) -> list[Trial]:
        """The best of other kinds, which may be safer, and which show what they would cost."""
        runs = _by_score([*self._screened.values()])
        pruned = [drop.candidate for drop in self._dropped.values() if drop.status == "pruned"]
        pruned.sort(key=lambda candidate: by_promise(candidate, self._sizing), reverse=True)
        if runs and runs[0].verdict.meets:
            runs = [run for run in runs if run.verdict.meets]
            pruned = [candidate for candidate in pruned if candidate.capacity.idle_ratio <= 1]
        rows = self._affordable(runs[0]) if runs else 0
        order = [*(run.candidate for run in runs), *pruned]
        chosen = [order[place] for place in diverse(order, _ROWS)]
        chosen = [c for c in chosen if c.layout not in self._rows][: max(0, rows - len(self._rows))]
        self._screen([candidate for candidate in chosen if candidate.layout not in self._screened])
        return [self._screened[c.layout] for c in chosen if c.layout in self._screened]

    def _screen(self, candidates: Sequence[Candidate]) -> None:
        calls = [(candidate, None) for candidate in candidates]
        self._keep(self._runner.run("screening runs", tasks.screen, calls), self._screened)

    def _tune(self, runs: Sequence[Trial]) -> None:
        calls = [(run,) for run in runs if run.candidate.layout not in self._tuned]
        self._tuned |= {run.candidate.layout for run in runs}
        self._keep(self._runner.run("tuning", tasks.tune, calls), self._screened)

    def _lead(self, runs: Sequence[Trial]) -> None:
        self._tune(runs)
        self._measure([self._screened[run.candidate.layout] for run in runs], finely=True)
        self._leaders |= {run.candidate.layout for run in runs}

    def _measure(self, runs: Sequence[Trial], finely: bool) -> None:
        # Short runs misjudge the other rows about as they did the first.
        first = next(iter(self._rows.values()), None)
        error = first.level - self._screened[first.candidate.layout].level if first else 0
        calls = [(run, finely, error) for run in runs if run.candidate.layout not in self._leaders]
        self._keep(self._runner.run("full runs", tasks.measure, calls), self._rows)

    def _autoscale(self) -> None:
        """The recommended fleet and the best plain one, whose replicas are easier to add."""
        fixed = [run for run in self.runs if run.verdict.meets and run.candidate.scaling]
        plain = [run for run in fixed if run.candidate.is_plain]
        chosen = {run.candidate: run for run in (*fixed[:1], *plain[:1])}
        calls = [(run,) for run in chosen.values()]
        self._keep(self._runner.run("autoscaling", tasks.autoscale, calls), self._rows)

    def _keep(self, results: Sequence[Trial | Dropped], runs: dict[object, Trial]) -> None:
        for result in results:
            if isinstance(result, Dropped):
                self._dropped[result.candidate.layout] = result
            else:
                runs[result.candidate.layout] = result
                self._dropped.pop(result.candidate.layout, None)


def _by_score(runs: Sequence[Trial]) -> list[Trial]:
    return sorted(runs, key=lambda run: run.score, reverse=True)
