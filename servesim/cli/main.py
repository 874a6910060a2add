"""The `servesim` command and its subcommands."""

from typing import Any

import typer
from typer.core import TyperGroup

from servesim.cli import compare, explain, fit, listing, measure, simulate, tables, trace, validate
from servesim.cli.flags import command, refuse_repeats
from servesim.cli.terminal import exit_on_failed_output
from servesim.files.signals import exit_on_signals


class _Group(TyperGroup):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        with exit_on_signals(), exit_on_failed_output():
            return super().main(*args, **kwargs)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, subcommand, words = super().resolve_command(ctx, args)
        if subcommand:
            refuse_repeats(subcommand, words)
        return name, subcommand, words

    def get_help_option(self, ctx: Any) -> Any:
        # To read an absent --help as None, typer would load pydantic before a command's help.
        if option := super().get_help_option(ctx):
            option.default = False
        return option


app = typer.Typer(
    cls=_Group,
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
app.add_typer(calibrate, name="calibrate", cls=_Group)

app.add_typer(trace.app, name="trace", cls=_Group)

bundled = typer.Typer(help="List the bundled models, GPUs or kernel tables.", no_args_is_help=True)
bundled.command()(command(listing.models))
bundled.command()(command(listing.gpus))
bundled.command("tables")(command(tables.list_tables))
app.add_typer(bundled, name="list", cls=_Group)
