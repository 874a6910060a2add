"""`servesim trace`: look at a load, or save it, without simulating it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from servesim.files.output import check_outputs
from servesim.options.traffic import Traffic
from servesim.reports.text import facts, show, table

if TYPE_CHECKING:
    from servesim.analysis.trace_summary import TraceSummary


def summary(
    traffic: Traffic,
    plot: Annotated[Path | None, typer.Option(help="Also draw it, as PNG, SVG or PDF.")] = None,
) -> None:
    from servesim.analysis.trace_summary import summarize_trace

    check_outputs([plot], [traffic.trace_path])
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
    lengths = table("Tokens", *result.lengths.columns)
    for side, values in result.lengths.iterrows():
        lengths.add_row(str(side), *(f"{value:,.0f}" for value in values))
    show(facts(_facts(result)), "", lengths)


def _facts(result: "TraceSummary") -> Iterator[tuple[str, str]]:
    workload = result.workload
    yield "Trace", result.name
    yield "Format", result.trace.kind
    chats = f" in {len(workload.openers):,} chats" if workload.dependencies else ""
    yield "Requests", f"{len(workload):,}{chats}"
    if result.empty_requests:
        yield "Failed", f"{result.empty_requests:,} with no input or no output, which a run rejects"
    if workload.concurrency:
        yield "Clients", f"{workload.concurrency:,}"
    if workload.request_rate is None:
        yield "Arrivals", "all ready at once; --request-rate spreads them out"
    else:
        yield "Duration", f"{workload.span_s:,.3f} s"
        yield "Mean rate", f"{workload.request_rate:,.4g} requests/s"
    for seconds, rate in result.peak_rates.items():
        yield f"Busiest {seconds:,} s", f"{rate:,.4g} {'new chats' if chats else 'requests'}/s"
    if result.burstiness is not None:
        yield "Burstiness", f"{result.burstiness:.3g} (1 is Poisson, less is burstier)"
    if result.reusable_tokens is None:
        yield "Reusable prefix", "none is recorded"
    else:
        tokens = result.reusable_tokens.sum()
        share = tokens / max(int(workload.input_tokens.sum()), 1)
        yield "Reusable prefix", f"{tokens:,} tokens, {share:.1%} of input, if nothing is evicted"
