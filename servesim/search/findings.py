"""The answer of a search, and what it rests on, in sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from servesim.search.trials import Trial, Trials
from servesim.search.verdict import GRAPH_CLIFF, QUEUE, REJECTIONS

if TYPE_CHECKING:
    import pandas as pd

    Row = pd.Series[Any]

STOPS = {
    "TTFT": "The TTFT limit is the bottleneck.",
    "TPOT": "The TPOT limit is the bottleneck.",
    QUEUE: "At a higher load its queue keeps growing.",
    REJECTIONS: "Requests that are rejected, shed or timed out are the bottleneck.",
    GRAPH_CLIFF: "At a higher load its batch outgrows the largest CUDA graph, and steps slow down "
    "at once. Raise --graph-max-batch.",
}


def carries(row: "Row", trials: Trials) -> str:
    """As in `8×TP4 carries 24.7 requests/s on 32 GPUs`."""
    load = row["concurrency"] if trials.load.users else row["request_rate"]
    gpus = "1 GPU" if row["gpus"] == 1 else f"{row['gpus']} GPUs"
    return f"{row['name']} carries {_amount(load)} {trials.load.unit} on {gpus}"


def interval(row: "Row", trials: Trials) -> str:
    """Of what the question asks for."""
    if not trials.asked:
        ends = (_amount(row[f"goodput_{end}"]) for end in ("low", "high"))
        return f"a goodput of {' to '.join(ends)} {trials.load.unit}"
    if not row["goodput_low"]:
        return f"{row['gpus_low']} GPUs at best, and at worst no number"
    if row["gpus_low"] == row["gpus_high"]:
        return f"{row['gpus_low']} GPUs at either end"
    return f"{row['gpus_low']} to {row['gpus_high']} GPUs"


def miss(run: Trial, trials: Trials) -> str:
    """Why a run does not meet the limits."""
    figures, verdict, percentile = run.figures, run.verdict, trials.search.percentile
    at = f"at {run.load:.3g} {trials.load.unit}"
    if verdict.bottleneck == REJECTIONS:
        status = max(figures["rejections"], key=figures["rejections"].get)
        share = figures["failed"] / (figures["failed"] + figures["completed"])
        return f"it rejects {share:.0%} of requests, too many for a p{percentile:g} ({status})"
    if verdict.bottleneck == QUEUE:
        return f"its queue keeps growing {at}"
    name = verdict.bottleneck
    ratio, limit_ms = getattr(verdict, name.lower()), vars(trials.search)[f"{name.lower()}_ms"]
    when = "even with next to no load" if figures.get("is_idle") else at
    cliff = ", past a graph cliff" if figures.get("binds") == GRAPH_CLIFF else ""
    size = f"{ratio:.2f} times the limit of class {verdict.worst_class}"
    if not verdict.worst_class:
        size = f"{ratio * limit_ms:,.1f} ms against {limit_ms:g} ms"
    return f"{name} is the bottleneck, with a p{percentile:g} of {size} {when}{cliff}"


def hopeless(run: Trial, trials: Trials) -> Iterator[str]:
    """What follows if the nearest candidate fails with next to no load."""
    bottleneck, percentile = run.verdict.bottleneck, trials.search.percentile
    if not run.figures.get("is_idle"):
        return
    if bottleneck == "TTFT":
        tokens, _ = max(trials.load.lengths.ttft_limits, key=lambda pair: pair[0] / pair[1])
        yield (
            f"No number of replicas can meet it: the p{percentile:g} prompt has {tokens:,.0f} "
            "tokens that no cache holds, and one replica must prefill them. Raise --ttft-ms, or "
            "lower --percentile."
        )
    elif bottleneck == "TPOT":
        yield "No number of replicas can meet it: one request alone is too slow. Raise --tpot-ms."
    elif bottleneck == REJECTIONS:
        yield "No number of replicas changes that."


def assumptions(trials: Trials, acceptance_rate: float | None) -> Iterator[str]:
    search, lengths = trials.search, trials.load.lengths
    yield trials.load.describe()
    shared = f", of which a perfect cache holds {lengths.reusable:,.0f}" if lengths.reusable else ""
    yield (
        f"The mean prompt has {lengths.prompt:,.0f} tokens{shared}, and the mean reply "
        f"{lengths.output:,.0f}."
    )
    yield f"{search.percentile:g}% of requests must meet each limit, and no queue may keep growing."
    if search.headroom:
        yield f"Each row also meets the limits at {search.headroom:.0%} more load."
    if prices := trials.sizing.prices:
        each = ", ".join(f"${price:.2f} for {gpu}" for gpu, price in prices.items())
        yield f"A GPU-hour costs {each}."
    if search.power_budget_w:
        yield f"The GPUs may draw {search.power_budget_w:,.0f} W, at the cautious end and busiest."
    if search.rank_by == "energy":
        yield "Rows are ranked by the GPUs' energy for each output token."
    if search.is_autoscaled:
        yield "An autoscaled row starts with the fixed fleet, and its GPUs are that many at most."
    if search.whole_nodes:
        yield "GPUs are counted in whole nodes."
    if acceptance_rate is not None:
        yield (
            f"A drafted token is accepted {acceptance_rate:.0%} of the time. That depends on your "
            "text: measure it, and give --acceptance-rate."
        )
    yield (
        "An interval holds four times in five, by servesim's errors on measured runs. Rows are "
        "ranked by its cautious end."
    )


def _amount(load: float) -> str:
    return f"{load:,.0f}" if load >= 1000 else f"{load:.3g}"
