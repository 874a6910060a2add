"""Finds the best deployment: bounds for all, short runs for the hopeful, full runs for the best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from servesim.analysis.compare import pairing
from servesim.analysis.compare.bench import LONE_REQUEST, SLACK, Bench, Dropped, Job, hopeless, work
from servesim.analysis.compare.bounds import Role
from servesim.analysis.compare.candidate import STRATEGIES, Candidate, Pool
from servesim.analysis.compare.checks import check_question, nothing_runs, refuse_idle_flags
from servesim.analysis.compare.goodput import Run
from servesim.analysis.compare.journal import Journal, fingerprint
from servesim.analysis.compare.layouts import Field, fields_of
from servesim.analysis.compare.pairing import grouped
from servesim.analysis.compare.result import Comparison
from servesim.analysis.executor import Executor, open_executor
from servesim.analysis.simulation import Progress
from servesim.deployment.deployment import input_files
from servesim.errors import InputError
from servesim.model.load import load_model
from servesim.options.search import MAX_GPUS, Search
from servesim.options.server import Server
from servesim.options.traffic import Traffic

MAX_CANDIDATES = 100_000

_FEW = 8  # So many layouts are all measured.
_SHOWN = 6  # Of more, so many are measured for their kind, wherever they rank.
_MARGIN = 4  # The rungs by which a short run may misjudge a candidate against another.
_FINE_REQUESTS = 20_000  # Candidates get the finest search while their runs add up to this.
_LOADS = (0.15, 0.45, 0.75, 1.1)
_STAGES = ("survey", "prefill", "short", "full", "loads")

Survey = dict[Role, list[Pool]]


def compare(
    search: Search,
    traffic: Traffic,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    sweep: bool = True,
    progress: Progress | None = None,
) -> Comparison:
    """Rank the ways to serve `traffic` within the limits of `search`.

    With `search.gpus` it finds the most load, and with `traffic.request_rate` the fewest GPUs.
    `sweep` also runs the leaders at other loads, for the plots. Tasks run on `workers` local
    processes, or on the Dask cluster at `scheduler`. Called again after an interruption, it goes
    on where it stopped.
    """
    check_question(search, traffic)
    files = search_files(search, traffic)
    bench = Bench(Job(fingerprint((search, traffic), files), search, traffic))
    sized = bool(search.gpus or traffic.request_rate)
    fields = fields_of(search, load_model(search.model).has_experts, search.gpus or MAX_GPUS, sized)
    refuse_idle_flags(bench, fields)
    journal = Journal(bench.job.fingerprint)
    with open_executor(workers, scheduler, files) as execute:
        contest = _Contest(bench, execute, journal, progress)
        try:
            runs = contest.rank(fields)
        except InputError:
            journal.discard()
            raise
        loads = contest.sweep(runs) if sweep else []
    journal.discard()
    return Comparison(bench, runs, contest.dropped, loads)


def search_files(search: Search, traffic: Traffic) -> list[Path]:
    """The user's files that a search reads."""
    gpus = (*search.gpu, *(gpu for pins in search.pins() for gpu in pins.get("prefill_gpu", ())))
    shared: dict[str, Any] = {name: vars(search)[name] for name in ("model", "tables", "profile")}
    named = [file for gpu in gpus for file in input_files(Server(gpu=gpu, **shared))]
    named += [file for folder in search.tables for file in folder.glob("*.parquet")]
    return [file for file in dict.fromkeys([*named, traffic.trace_path]) if file and file.is_file()]


class _Contest:
    """Rounds of tasks. What a round holds follows from earlier results alone, never from timing."""

    def __init__(
        self, bench: Bench, execute: Executor, journal: Journal, progress: Progress | None
    ) -> None:
        self._bench, self._job, self._sizing = bench, bench.job, bench.sizing
        self._execute, self._journal, self._progress = execute, journal, progress
        self._rounds = self._reported = 0
        self._shown: set[object] = set()
        self._few_layouts = False
        self.dropped: list[Dropped] = []

    def rank(self, fields: Sequence[Field]) -> list[Run]:
        candidates = list(self._sized(self._entrants(fields, self._survey(fields))))
        if not candidates:
            raise nothing_runs(self._bench, self.dropped)
        groups = grouped(candidates, lambda candidate: candidate.layout)
        groups = sorted(map(self._in_order, groups), key=self._promise, reverse=True)
        self._choose_run_length(max(groups[0], key=self._sizing.ceiling))
        if self._job.search.exhaustive:
            entries: list[tuple[Candidate, int | None, bool]] = [
                (c, None, True) for c in candidates
            ]
        else:
            self._choose_shown(groups)
            entries = self._finalists(self._heats(groups))
        results = self._run("full", Bench.measure, entries)
        self.dropped += [result for result in results if isinstance(result, Dropped)]
        runs = [result for result in results if isinstance(result, Run)]
        if not runs:
            raise nothing_runs(self._bench, self.dropped[::-1])
        return sorted(runs, key=lambda run: run.merit, reverse=True)

    def sweep(self, runs: Sequence[Run]) -> list[Run]:
        """The best of a few kinds at other loads."""
        passing = [run for run in runs if run.verdict.meets]
        kinds = [_kinds(run.candidate) for run in passing]
        leaders = [passing[index] for index in _diverse(kinds, 3)]
        loads = product(leaders, _LOADS[::-1])
        tasks = [(run.candidate, float(f"{run.rate * share:.3g}")) for run, share in loads]
        return self._run("loads", Bench.sample, tasks)

    def _survey(self, fields: Sequence[Field]) -> list[Survey]:
        """For each field, the pools that can run in each role, under their batch limits."""
        roles: dict[tuple[int, Pool], list[Role]] = {}
        for index, field in enumerate(fields):
            for pool in field.mains:
                wanted: dict[Role, bool] = {"aggregated": field.aggregated}
                wanted["decode"] = bool(field.prefills)
                roles[index, pool] = [role for role, asked in wanted.items() if asked]
            for pool in field.prefills:
                roles.setdefault((index, pool), []).append("prefill")
        tasks = [(fields[index].candidate(pool), asked) for (index, pool), asked in roles.items()]
        surveys: list[Survey] = [{"aggregated": [], "prefill": [], "decode": []} for _ in fields]
        for (index, _), found in zip(roles, self._run("survey", Bench.survey, tasks), strict=True):
            if isinstance(found, Dropped):
                self.dropped.append(found)
                continue
            for role, pools in found.items():
                surveys[index][role] += pools
        return surveys

    def _entrants(self, fields: Sequence[Field], surveys: Sequence[Survey]) -> Iterator[Candidate]:
        exhaustive = self._job.search.exhaustive
        feeders = [s["prefill"] for s in surveys] if exhaustive else self._feeders(fields, surveys)
        for field, survey, prefills in zip(fields, surveys, feeders, strict=True):
            yield from map(field.candidate, survey["aggregated"])
            decoders = survey["decode"]
            if prefills and decoders and not (exhaustive or _few(field)):
                decoders = pairing.best_decoders(decoders)
                for role, kept, partners in (
                    ("prefill", prefills, decoders),
                    ("decode", decoders, prefills),
                ):
                    lost = pairing.beaten(field, survey[role], kept, partners, role)  # type: ignore[index]
                    for drop in lost:
                        sizes = self._sizing.sizes(drop.candidate)[:1]
                        self.dropped += [drop._replace(candidate=sized) for sized in sizes]
            yield from (field.candidate(*pair) for pair in product(decoders, prefills))

    def _feeders(self, fields: Sequence[Field], surveys: Sequence[Survey]) -> list[list[Pool]]:
        """For each field, the best prefill pool of each size, found in runs without decoding."""
        owners, tasks = [], []
        for index, (field, survey) in enumerate(zip(fields, surveys, strict=True)):
            room = (self._sizing.gpus or MAX_GPUS) - min(
                (pool.size for pool in survey["decode"]), default=MAX_GPUS
            )
            pools = [pool for pool in survey["prefill"] if pool.size <= room or _few(field)]
            key = (lambda pool: pool.shape) if _few(field) else (lambda pool: pool.size)
            for rivals in grouped(pools, key):
                owners.append(index)
                tasks.append((pairing.prefill_heat(field, rivals, self._sizing), None, True))
        feeders: list[list[Pool]] = [[] for _ in fields]
        for index, (best, lost) in zip(
            owners, self._run("prefill", Bench.race, tasks), strict=True
        ):
            if best:
                feeders[index].append(pairing.as_raced(best))
            else:
                self.dropped += lost
        return feeders

    def _sized(self, entrants: Iterator[Candidate]) -> Iterator[Candidate]:
        count, too_large = 0, {}
        for entrant in entrants:
            sizes = self._sizing.sizes(entrant)
            if not sizes and (not entrant.prefill or self._job.search.layout or not count):
                too_large[entrant.layout] = self._sizing.least(entrant)
            if (count := count + len(sizes)) > MAX_CANDIDATES:
                raise InputError(
                    f"This search has over the limit of {MAX_CANDIDATES:,} candidates. "
                    "Pin some of the layout, or give fewer of --gpu, --quant and --engine."
                )
            yield from sizes
        for least in too_large.values():
            self.dropped.append(Dropped(least, "too large", f"it needs {least.gpus} GPUs"))

    def _in_order(self, group: list[Candidate]) -> list[Candidate]:
        """The engine's own limits go first, so that others must do better to replace them."""
        ranked = sorted(group, key=lambda candidate: self._promise([candidate]), reverse=True)
        close = (
            c for c in ranked if self._sizing.ceiling(c) >= self._sizing.ceiling(ranked[0]) - 2
        )
        plain = (c for c in close if c.main.token_budget is None and c.main.max_seqs is None)
        first = next(plain, ranked[0])
        return [first, *(candidate for candidate in ranked if candidate is not first)]

    def _promise(self, group: Sequence[Candidate]) -> tuple[float, int]:
        return max((-max(1, c.capacity.idle_strain), self._sizing.ceiling(c)) for c in group)

    def _choose_run_length(self, favourite: Candidate) -> None:
        """One length in lifetimes for all, so that the idle start and end cost each the same."""
        in_flight = self._bench.requests(favourite, self._sizing.rate or favourite.capacity.rate, 1)
        self._job = replace(self._job, lifetimes=min(max(round(20_000 / in_flight), 10), 20))

    def _heats(self, groups: list[list[Candidate]]) -> list[Run]:
        """The best short run of each layout that can keep up with the best before it."""
        runs: list[Run] = []
        wave = 2
        while groups:
            rungs = [run.rung for run in runs if run.verdict.meets]
            bar = max(rungs) - _MARGIN if rungs else None
            entered, groups = groups[:wave], groups[wave:]
            tasks = (self._heat(group, bar) for group in entered)
            results = self._run("short", Bench.race, [task for task in tasks if task[0]])
            self.dropped += [drop for _, lost in results for drop in lost]
            runs += [best for best, _ in results if best]
            wave *= 2
        return runs

    def _heat(self, group: list[Candidate], bar: int | None) -> tuple[list[Candidate], int | None]:
        """A layout that is shown anyway has no bar, and enters at least its two best hopes."""
        shown = group[0].layout in self._shown
        wild_cards = len(group) if shown and self._few_layouts else 2 * shown
        entered = []
        for place, candidate in enumerate(group):
            reason = hopeless(candidate, self._sizing, bar)
            if not reason and not shown and candidate.capacity.idle_strain > SLACK:
                reason = LONE_REQUEST
            if reason and place >= wild_cards:
                self.dropped.append(Dropped(candidate, "pruned", reason))
            else:
                entered.append(candidate)
        return entered, None if shown else bar

    def _choose_shown(self, groups: list[list[Candidate]]) -> None:
        self._few_layouts = len(groups) <= _FEW or bool(self._job.search.layout)
        if not self._few_layouts:
            stacks = len({group[0].stack for group in groups})
            able = [g for g in groups if self._promise(g)[0] == -1]
            firsts = [rivals[0] for rivals in grouped(groups, lambda group: group[0].stack)]
            groups = [*able, *firsts] if able else groups
            chosen = _diverse([_kinds(group[0]) for group in groups], max(_SHOWN, stacks))
            groups = [groups[place] for place in chosen]
        self._shown = {group[0].layout for group in groups}

    def _finalists(self, runs: list[Run]) -> list[tuple[Candidate, int | None, bool]]:
        """Each with the rung to start from, and whether to find its goodput finely."""
        ranked = sorted(runs, key=lambda run: run.merit, reverse=True)
        entries: list[tuple[Candidate, int | None, bool]] = []
        spent = 0
        for place, run in enumerate(ranked):
            spent += self._bench.load.count(
                self._bench.requests(run.candidate, run.rate, self._job.lifetimes)
            )
            close = run.verdict.meets and run.rung >= ranked[0].rung - 2 * _MARGIN
            affordable = place < 2 or spent <= _FINE_REQUESTS
            if run.candidate.layout in self._shown or (close and affordable):
                fine = len(ranked) <= 4 or spent <= _FINE_REQUESTS or (close and affordable)
                entries.append((run.candidate, run.rung, fine))
            else:
                reason = f"{ranked[0].candidate.name} did better in short runs"
                self.dropped.append(Dropped(run.candidate, "pruned", reason))
        return entries

    def _run(self, stage: str, method: Callable[..., Any], calls: Sequence[Any]) -> list[Any]:
        self._rounds += 1
        keys = [f"{self._rounds}-{index}" for index in range(len(calls))]
        results = [self._journal.read(key) for key in keys]
        open_ = [index for index, result in enumerate(results) if result is None]
        tasks = [(self._job, method, calls[index]) for index in open_]
        for done, (place, result) in enumerate(self._execute(work, tasks), 1):
            results[open_[place]] = result
            self._journal.write(keys[open_[place]], result)
            if self._progress:
                reached = 100 * _STAGES.index(stage) + 100 * done // len(tasks)
                self._reported = max(self._reported, reached)
                self._progress(self._reported, 100 * len(_STAGES))
        return results


def _few(field: Field) -> bool:
    return len(field.mains) * len(field.prefills) <= _FEW


def _kinds(candidate: Candidate) -> tuple[object, ...]:
    """Ever finer ways in which a reader would tell candidates apart."""
    stack, main = candidate.stack, candidate.main
    width = main.tp if candidate.strategy == STRATEGIES[0] else candidate.strategy
    return stack, (stack, candidate.strategy), main.ep, width


def _diverse(kinds: Sequence[tuple[object, ...]], count: int) -> list[int]:
    """Up to `count` places in a ranking: the first of each kind, from the coarsest kinds on."""
    chosen: dict[int, None] = {}
    for column in zip(*kinds, strict=True):
        firsts = (column.index(kind) for kind in dict.fromkeys(column))
        chosen |= dict.fromkeys(firsts)
    return sorted(list(chosen)[:count])
