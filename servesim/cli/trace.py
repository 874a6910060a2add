"""`servesim trace`: look at a load, or save it, without simulating it."""

from collections.abc import Iterator
from math import inf, isnan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from servesim.files.output import check_outputs
from servesim.options.traffic import Traffic
from servesim.reports.text import facts, show, table

if TYPE_CHECKING:
    import pandas as pd

    from servesim.analysis.trace_summary import TraceSummary


def summary(
    traffic: Traffic,
    plot: Annotated[Path | None, typer.Option(help="Also draw it, as PNG, SVG or PDF.")] = None,
) -> None:
    from servesim.analysis.trace_summary import summarize_trace

    check_outputs([plot], traffic.files)
    result = summarize_trace(traffic)
    if plot:
        result.plot(plot)
    _report(result)


def export(
    traffic: Traffic,
    output: Annotated[Path, typer.Option(help="The file to write: .csv, .csv.gz or .parquet.")],
) -> None:
    from servesim.workload.export import export_trace

    print(f"Wrote {len(export_trace(traffic, output)):,} requests to {output}.")


def _report(result: "TraceSummary") -> None:
    parts = [facts(_facts(result)), "", _table("Tokens", result.lengths, ",.0f")]
    if result.sessions is not None:
        parts += ["", _table("Sessions", result.sessions, ",.1f")]
    if result.classes is not None:
        parts += ["", _table("Class", result.classes.dropna(axis="columns", how="all"), ",.6g")]
    show(*parts)


def _table(title: str, frame: "pd.DataFrame", style: str) -> Any:
    shown = table(title, *frame.columns)
    for name, values in frame.astype(float).iterrows():
        shown.add_row(str(name), *("" if isnan(v) else format(round(v, 3), style) for v in values))
    return shown


def _facts(result: "TraceSummary") -> Iterator[tuple[str, str]]:
    workload = result.workload
    yield "Trace", result.name
    yield "Format", result.trace.kind
    sessions = f" in {len(workload.session_starts):,} sessions" if workload.sessions else ""
    yield "Requests", f"{len(workload):,}{sessions}"
    if result.empty_requests:
        yield "Failed", f"{result.empty_requests:,} with no input or no output, which a run rejects"
    if workload.concurrency:
        yield "Clients", f"{workload.concurrency:,}"
    if workload.request_rate is None:
        yield "Arrivals", "all ready at once; --request-rate spreads them out"
    else:
        yield "Duration", f"{workload.span_s:,.3f} s"
        yield "Mean rate", f"{workload.request_rate:,.4g} requests/s"
    arrivals = "new sessions" if workload.dependencies else "requests"
    for seconds, rate in result.peak_rates.items():
        yield f"Busiest {seconds:,} s", f"{rate:,.4g} {arrivals}/s"
    if result.burstiness is not None:
        yield "Burstiness", f"{result.burstiness:.3g} (1 is Poisson, less is burstier)"
    if result.reusable_tokens is None:
        yield "Reusable prefix", "none is recorded"
    else:
        tokens = int(result.reusable_tokens.sum())
        share = tokens / max(int(workload.input_tokens.sum()), 1)
        yield "Reusable prefix", f"{tokens:,} tokens, {share:.1%} of input, if nothing is evicted"
    if workload.warm_tokens is not None:
        yield "Warm start", f"{workload.warm_tokens.sum():,} prompt tokens are sent beforehand"
    if workload.priorities is not None:
        low, high = workload.priorities.min(), workload.priorities.max()
        yield "Priorities", f"{low} (the most urgent) to {high}"
    if (adapters := result.adapters) is not None:
        share = adapters.iloc[0] / len(workload)
        yield "Adapters", f"{len(adapters):,}; {adapters.index[0]} has {share:.1%} of requests"
    if (timeout_s := workload.timeout_s) is not None:
        ends = dict.fromkeys((timeout_s.min(), timeout_s.max()))
        yield "Time-out", " to ".join(f"{end:,g} s" if end < inf else "none" for end in ends)
    for name, histogram in (result.trace.scraped or {}).items():
        yield f"Scraped {name.upper()}", f"{histogram.mean * 1e3:,.1f} ms in the mean"
