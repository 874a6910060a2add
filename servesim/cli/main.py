"""The `servesim` command and its subcommands."""

import os

import typer

from servesim.cli import compare, explain, fit, listing, measure, simulate, tables, trace, validate
from servesim.cli.flags import command

# No work here gains from BLAS threads, which spin at start-up. Arrow's own allocator holds on to
# 20 MiB more than the system's.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

app = typer.Typer(
    help="Predict the throughput and latency of LLM serving from measured GPU kernels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(command(simulate.simulate))
app.command()(command(compare.compare))
app.command()(command(explain.explain))
app.command()(command(validate.validate))

calibrate = typer.Typer(help="Adapt servesim to your GPUs and your server.", no_args_is_help=True)
calibrate.command()(command(measure.measure))
calibrate.command("import")(command(tables.import_files))
calibrate.command()(command(fit.fit))
calibrate.command()(command(tables.report))
app.add_typer(calibrate, name="calibrate")

app.add_typer(trace.app, name="trace")

bundled = typer.Typer(help="List the bundled models, GPUs or kernel tables.", no_args_is_help=True)
bundled.command()(command(listing.models))
bundled.command()(command(listing.gpus))
bundled.command("tables")(command(tables.list_tables))
app.add_typer(bundled, name="list")
