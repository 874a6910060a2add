"""Questions that cannot be answered, and what to tell the user."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from servesim.deployment.deployment import Deployment
from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.kernels.cpu_timer import not_measured
from servesim.kernels.overlay import user_tables
from servesim.model.load import load_model
from servesim.options.base import flag
from servesim.options.search import LAYOUT_FIELDS, MAX_GPUS, Search
from servesim.options.server import Tuning
from servesim.options.traffic import Traffic
from servesim.search.candidate import Candidate, Dropped
from servesim.search.layouts import SearchSpace, search_spaces
from servesim.search.trials import Trials


def check_question(search: Search, traffic: Traffic) -> None:
    if traffic.request_rate and not traffic.is_paced:
        raise InputError(
            "No number of GPUs carries --request-rate inf. Give a finite rate, or leave it out "
            "and give --gpus to find the most load."
        )
    if search.gpus and traffic.request_rate:
        raise InputError(
            "Give --gpus to find the most load, or --request-rate to find the fewest GPUs, "
            "but not both."
        )
    if not (search.gpus or traffic.request_rate or search.layout or search.replicas):
        raise InputError(
            "Give --gpus to find the most load, or --request-rate to find the fewest GPUs."
        )
    gpus = [load_gpu(name) for name in search.all_gpus()]
    for gpu in gpus:
        if gpu.is_cpu and not user_tables(gpu, search.tables, gpus):
            raise not_measured(gpu, "has no kernel tables")


def refuse_idle_flags(trials: Trials, spaces: Sequence[SearchSpace]) -> None:
    """A setting must apply to some candidate."""
    idle = dict.fromkeys(Tuning.taken_from(vars(trials.search)).given(), "")
    for candidate in _examples(trials, spaces):
        reasons = candidate.offered_spec.inapplicable()
        for name in {"tables", "profile"} - candidate.options.given().keys():
            reasons[name] = "to these engines and GPUs"
        idle = {name: reason or reasons[name] for name, reason in idle.items() if name in reasons}
        if not idle:
            return
    name, because = next(iter(idle.items()))
    raise InputError(f"{flag(name)} applies to no candidate: it does not apply {because}.")


def _examples(trials: Trials, spaces: Sequence[SearchSpace]) -> Iterator[Candidate]:
    """Each pool at least once, with as many replicas as it may have."""
    for space in spaces:
        pairs = [(main, None) for main in space.mains if space.aggregated]
        paired = [(main, prefill) for main in space.mains for prefill in space.prefills[:1]]
        paired += [(space.mains[0], prefill) for prefill in space.prefills]
        for main, prefill in (*pairs, *paired):
            most = trials.sizing.gpus or (MAX_GPUS if trials.sizing.rate else 1)
            replicas = max(main.pinned_replicas, default=max(1, most // main.size))
            prefill = prefill and prefill.with_replicas(max(prefill.pinned_replicas, default=1))
            yield space.candidate(main.with_replicas(replicas), prefill)


def nothing_runs(trials: Trials, dropped: Sequence[Dropped]) -> InputError:
    """Say how many GPUs would do, if memory is the trouble."""
    search = trials.search
    if all(drop.status == "cannot run" for drop in dropped) or not search.gpus:
        reasons = sorted(dropped, key=lambda drop: drop.status == "cannot run")
        return InputError(f"No candidate can run. {reasons[0].reason}")
    free: dict[str, object] = dict.fromkeys(("layout", *LAYOUT_FIELDS), ())
    free |= {"prefill_all2all_backend": None}
    free |= {"prefill_gpu": None, "prefill_max_num_batched_tokens": None, "price": ()}
    head = f"{load_model(search.model).name} does not fit on {search.gpus} GPUs"
    if fewest := _fewest(trials, search):
        return InputError(f"{head}. The fewest that hold it are {fewest}. Raise --gpus.")
    if fewest := _fewest(trials, replace(search, **free)):  # type: ignore[arg-type]
        return InputError(f"{head} in this layout. The fewest that hold it are {fewest}.")
    return InputError(f"No candidate can run. {dropped[-1].reason}")


def _fewest(trials: Trials, search: Search) -> str | None:
    def fits(candidate: Candidate) -> bool:
        try:
            return bool(Deployment(candidate.spec))
        except InputError:
            return False

    found = []
    for space in search_spaces(search, MAX_GPUS * 3):
        main, prefill = (
            next((p for p in sorted(pools, key=lambda p: p.size) if fits(space.candidate(p))), None)
            for pools in (space.mains, () if space.aggregated else space.prefills)
        )
        if main and (prefill or space.aggregated):
            found.append(trials.sizing.least(space.candidate(main, prefill)))
    best = min(found, key=lambda candidate: candidate.gpus, default=None)
    return f"{best.gpus} × {best.last.spec.gpu.name}, as {best.name}" if best else None
