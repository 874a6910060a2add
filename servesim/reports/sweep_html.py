"""A sweep as one HTML page."""

from servesim.reports.page import render_page
from servesim.reports.sweep_charts import sweep_charts
from servesim.reports.sweep_report import remarks, run_names, run_rows, varied_words
from servesim.search.sweep import SweepResult


def render(result: SweepResult) -> str:
    return render_page(
        "sweep.html",
        title=result.title,
        remarks=list(remarks(result)),
        charts=sweep_charts(result),
        rows=run_rows(result),
        commands=zip(run_names(varied_words(result)), result.runs["simulate_command"], strict=True),
    )
