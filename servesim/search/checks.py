"""Questions that cannot be answered, and what to tell the user."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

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
from servesim.search.candidate import OVER_BUDGET, Candidate, Dropped
from servesim.search.layouts import SearchSpace, search_spaces
from servesim.search.trials import Trials


def check_question(search: Search, traffic: Traffic) -> None:
    if traffic.request_rate and not traffic.is_paced:
        raise InputError(
            "No number of GPUs carries --request-rate inf. Give a finite rate, or leave it out "
            "and give --gpus to find the most load."
        )
    traffic.refuse("steady_state", because="to compare, which judges the steady state itself")
    if search.gpus and (traffic.request_rate or traffic.concurrency):
        load = "--request-rate" if traffic.request_rate else "--concurrency"
        raise InputError(
            f"Give --gpus to find the most load, or {load} to find the fewest GPUs, but not both."
        )
    gpus = [load_gpu(name) for name in search.all_gpus()]
    for gpu in gpus:
        if gpu.is_cpu and not user_tables(gpu, search.tables, gpus):
            raise not_measured(gpu, "has no kernel tables")
        if gpu.power_w is None:
            search.refuse(
                "rank_by", "power_budget_w", because=f"to {gpu.name}, which has no power_w"
            )
        if search.whole_nodes and (search.gpus or 0) % gpu.gpus_per_node:
            raise InputError(
                f"--gpus {search.gpus} is no whole number of nodes of {gpu.gpus_per_node} × "
                f"{gpu.name}. Change it, or leave out --whole-nodes."
            )


def is_sized(trials: Trials) -> bool:
    """Whether the search chooses the replica counts. If not, the user must have named them."""
    search = trials.search
    if not (search.gpus or trials.asked or search.layout or search.replicas):
        raise InputError(
            "Give --gpus to find the most load. To find the fewest GPUs, give --request-rate, "
            "--concurrency, or a --trace that has arrival times."
        )
    if search.is_autoscaled and (search.whole_nodes or trials.load.users or not trials.asked):
        raise InputError(
            "To compare --autoscaler with a fixed fleet, give the load as --request-rate or a "
            "--trace with times, and leave out --gpus, --concurrency and --whole-nodes."
        )
    return bool(search.gpus or trials.asked)


def refuse_idle_flags(trials: Trials, spaces: Sequence[SearchSpace]) -> None:
    """A setting must apply to some candidate."""
    given = trials.search.given().keys() | {
        name for named in trials.search.named_layouts() for name in named
    }
    idle = {spec.name: "" for spec in fields(Tuning) if spec.name in given}
    for candidate in _examples(trials, spaces):
        reasons = candidate.tuned(**dict(candidate.scaling)).offered_spec.inapplicable()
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
            most = trials.sizing.gpus or (MAX_GPUS if trials.asked else 1)
            replicas = max(main.pinned_replicas, default=max(1, most // main.size))
            prefill = prefill and prefill.with_replicas(max(prefill.pinned_replicas, default=1))
            yield space.candidate(main.with_replicas(replicas), prefill)


def nothing_runs(trials: Trials, dropped: Sequence[Dropped]) -> InputError:
    """Say how many GPUs would do, if memory is the trouble."""
    search = trials.search
    if hungry := next((drop for drop in dropped if drop.status == OVER_BUDGET), None):
        return InputError(
            f"No candidate keeps within the power budget. As {hungry.candidate.name}, "
            f"{hungry.reason}. Raise --power-budget-w."
        )
    if all(drop.status == "cannot run" for drop in dropped) or not search.gpus:
        reasons = sorted(dropped, key=lambda drop: drop.status == "cannot run")
        return InputError(f"No candidate can run. {reasons[0].reason}")
    free: dict[str, object] = {
        spec.name: spec.default
        for spec in fields(search)
        if spec.name in ("layout", "price", *LAYOUT_FIELDS)
    }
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
