"""Changes one setting at a time, for as long as that lets a candidate meet a harder load."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf

from servesim.deployment.launch import launch_script
from servesim.errors import InputError
from servesim.search.candidate import Candidate
from servesim.search.goodput import climb
from servesim.search.settings import Setting
from servesim.search.trials import Runs, Trial

_GAIN = 2
"""The levels that a changed setting must gain."""
_NEARER = 0.99
_MOST_TOLERANCE = 1.25


class Tuner:
    """It works at a load that the best run so far just fails, so that one run judges a change.

    With `stepwise`, a change that only comes nearer to passing is kept too, so that several small
    gains add up. Without it, every run can stop at its first sure miss.
    """

    def __init__(
        self, runs: Runs, settings: Sequence[Setting], stepwise: bool, most_requests: float = inf
    ) -> None:
        self._runs, self._settings, self._stepwise = runs, deque(settings), stepwise
        self._most_requests = runs.requests + most_requests

    @property
    def ran_out(self) -> bool:
        return self._runs.requests > self._most_requests

    def tuned(self, run: Trial, within: int = 2) -> Trial:
        """The best run that passes. If `run` fails, and no change passes it, the nearest."""
        best = run
        while True:
            harder = list(self._harder(best)) if best.verdict.meets else [best]
            for failed in sorted(harder, key=lambda run: run.score, reverse=True):
                if (nearest := self._repaired(failed)).verdict.meets:
                    best = climb(self._runs, nearest, within).run
                    break
            else:
                return self._with_settings_of(nearest, best) if harder else best

    def _harder(self, run: Trial) -> Iterator[Trial]:
        sizing, tolerance = self._runs.sizing, _MOST_TOLERANCE
        if not sizing.demand:
            _, load = sizing.at(run.candidate, run.level + _GAIN)
            yield self._runs.at(run.candidate, load if load > run.load else load + 1, tolerance)
        for smaller in sizing.smaller(run.candidate):
            # One replica can be a large step, too large for any setting to make up for.
            if (failed := self._runs.at(smaller, run.load, tolerance)).verdict.excess < tolerance:
                yield failed

    def _with_settings_of(self, nearest: Trial, best: Trial) -> Trial:
        """Settings that save no whole replica may still leave more room."""
        if not best.verdict.meets:
            return nearest
        if not self._runs.sizing.demand:
            return best
        counts = [pool.replicas for pool in best.candidate.pools]
        other = self._runs.at(nearest.candidate.with_replicas(counts), best.load, 1)
        return other if other.verdict.meets else best

    def _repaired(self, run: Trial) -> Trial:
        """Goes round the settings until one passes, or none has helped for a whole round."""
        settings = self._settings
        untried = len(settings)
        while untried and not run.verdict.meets:
            if (nearer := self._nearest(settings[0], run)) is run:
                settings.rotate(-1)
                untried -= 1
            else:
                run, untried = nearer, len(settings)
        return run

    def _nearest(self, setting: Setting, failed: Trial) -> Trial:
        runs, nearest = self._runs, failed
        for other in setting(runs.trials, failed):
            if self.ran_out:
                break
            tolerance = min(
                _NEARER * nearest.verdict.excess, _MOST_TOLERANCE if self._stepwise else 1
            )
            with suppress(InputError):  # The engine does not start with it.
                if other.spec == failed.candidate.spec:
                    continue
                if other.spec.options != failed.candidate.spec.options:
                    launch_script(other.spec)
                run = runs.at(other, self._load(other, failed), max(1, tolerance))
                if run.verdict.meets:
                    return run
                if run.is_whole and run.verdict.excess < tolerance:
                    nearest = run
        return nearest

    def _load(self, candidate: Candidate, rival: Trial) -> float:
        """That at which it would be as efficient as its rival."""
        sizing = self._runs.sizing
        dearer = sizing.cost(candidate) / sizing.cost(rival.candidate)
        return sizing.demand or sizing.rounded(rival.load * dearer)
