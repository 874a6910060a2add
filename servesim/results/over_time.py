"""A run's load, attainment, replicas and queues, in equal bins of time."""

import numpy as np

from servesim.engine import PS_PER_S, Role
from servesim.engine.records import duration_ps
from servesim.results.batches import slices
from servesim.results.metrics import RunMetrics
from servesim.results.outcomes import Mask
from servesim.results.replicas import kv_share
from servesim.workload.requests import Floats


class OverTime:
    """Each method gives a value for each bin, which is NaN where it is undefined."""

    def __init__(self, run: RunMetrics, bins: int, end_s: float) -> None:
        self._run = run
        self.edges_s = np.linspace(0, end_s, bins + 1)

    def sent_per_s(self, among: Mask | slice = slice(None)) -> Floats:
        return self._per_second(self._run.records.requests["sent_ps"][among] / PS_PER_S)

    def share(self, part: Mask, among: Mask | slice = slice(None)) -> Floats:
        """Of these requests, by when they were sent, the share that `part` picks."""
        sent_s = self._run.records.requests["sent_ps"][among] / PS_PER_S
        return _ratio(self._per_second(sent_s[part[among]]), self._per_second(sent_s))

    def output_tokens_per_s(self) -> Floats:
        """They include those of requests that later timed out."""
        run = self._run
        rows, (pool, _, ran) = run.records.requests, [*run.pools.values()][-1]
        streamed = run.served | (rows["first_token_ps"] < rows["finish_ps"])
        firsts = self._per_second(rows["first_token_ps"][streamed] / PS_PER_S)
        decodes = np.zeros(len(firsts))
        for some in slices(len(ran.batches)):
            batches = ran.batches[some]
            start_s, length_s = batches["start_ps"] / PS_PER_S, duration_ps(batches) / PS_PER_S
            decodes += self._spread(start_s, length_s, batches["decodes"] * 1.0 * batches["steps"])
        # A decode may give several tokens, so the steps give the shape and the requests the total.
        later = run.metrics["total_output_tokens"] - run.metrics["completed"]
        per_decode = float(later / (decodes.sum() * self.edges_s[1] or 1))
        if (streamed & ~run.served).any():  # Their tokens are in no total.
            per_decode = pool.acceptance_length
        return firsts + decodes * per_decode

    def replicas(self, pool: Role, since: str, until: str) -> Floats:
        """The mean number that were between two times of their lives, as `replicas` names them."""
        own = self._run.replicas[self._run.replicas["pool"] == pool]
        start_s, length_s = own[since].to_numpy(), (own[until] - own[since]).to_numpy()
        return self._spread(start_s, length_s, length_s)

    def queue_and_kv_use(self, name: Role, replicas: int) -> Floats:
        """[queue or KV use, the mean of those in service and then each of the first `replicas`]."""
        pool = self._run.pools[name].engine
        levels = np.zeros((2, 1 + replicas, len(self.edges_s) - 1))
        for rows, _, held_ps in self._run.batches(name):
            start_s, held_s = rows["start_ps"] / PS_PER_S, held_ps / PS_PER_S
            for lines, level in zip(levels, (rows["waiting"], kv_share(pool, rows)), strict=True):
                amounts = level * held_s
                lines[0] += self._spread(start_s, held_s, amounts)
                for replica in range(replicas):
                    own = rows["replica"] == replica
                    lines[1 + replica] += self._spread(start_s[own], held_s[own], amounts[own])
        levels[:, 0] = _ratio(levels[:, 0], self.replicas(name, "ready_s", "stopped_s"))
        return levels

    def _per_second(self, times_s: Floats) -> Floats:
        edges_s = self.edges_s
        rate: Floats = np.histogram(times_s, len(edges_s) - 1, (0, edges_s[-1]))[0] / edges_s[1]
        return rate

    def _spread(self, start_s: Floats, length_s: Floats, amounts: Floats) -> Floats:
        """The mean rate in each bin, when each amount accrues evenly over its interval."""
        edges, length_s = self.edges_s, length_s.clip(1e-3)
        rates, accrued = amounts / length_s, np.zeros(len(edges))
        for at_s, sign in ((start_s, 1), (start_s + length_s, -1)):
            bins = np.searchsorted(edges, at_s)
            slope, offset = (
                np.bincount(bins, w, len(edges) + 1)[:-1] for w in (rates, rates * at_s)
            )
            accrued += sign * (slope.cumsum() * edges - offset.cumsum())
        rate: Floats = (np.diff(accrued) / np.diff(edges)).clip(0)
        return rate


def _ratio(part: Floats, whole: Floats) -> Floats:
    """NaN where the whole is nothing but rounding error."""
    return part / np.where(whole > 1e-9, whole, np.nan)
