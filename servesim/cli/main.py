"""The `servesim` command. A subcommand's module is loaded only when that subcommand is named."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from servesim.cli.terminal import exit_on_errors
from servesim.files.signals import exit_on_signals


class _Entry(NamedTuple):
    summary: str
    target: "str | Mapping[str, _Entry]"
    """A function in this package, as `module.name`, or a group's own subcommands."""


_CALIBRATE = {
    "measure": _Entry(
        "Time a deployment's kernels, or a test list's, on this machine. Run it again to resume.",
        "measure.measure",
    ),
    "import": _Entry(
        "Convert FlashInfer logs and CSVs, AIConfigurator tables and nccl-tests output to tables.",
        "tables.import_files",
    ),
    "fit": _Entry(
        "Fit the constants to benchmarks of your server. Flags supply what the files do not say.",
        "fit.fit",
    ),
    "report": _Entry(
        "Show what a folder of tables covers, and the error of interpolating in it.",
        "tables.report",
    ),
}
_TRACE = {
    "summary": _Entry(
        "Show a load's rate, burstiness, lengths and reusable prefix.", "trace.summary"
    ),
    "export": _Entry("Save a load as a trace that replays to the same results.", "trace.export"),
}
_LIST = {
    "models": _Entry(
        "The bundled models, with their parameters in billions and their KV cache per token.",
        "listing.models",
    ),
    "gpus": _Entry(
        "The bundled GPUs. One without tables borrows its efficiency from the nearest that has.",
        "listing.gpus",
    ),
    "tables": _Entry(
        "List the bundled kernel tables, with their rows and where those came from.",
        "tables.list_tables",
    ),
}
_SERVESIM = {
    "simulate": _Entry(
        "Predict one deployment's throughput and latency under a trace or a generated load.",
        "simulate.simulate",
    ),
    "sweep": _Entry(
        "Simulate each combination of the values that you give, for any of simulate's flags.",
        "sweep.sweep",
    ),
    "compare": _Entry(
        "Find the layout that carries the most load within your limits, or needs the fewest GPUs.",
        "compare.compare",
    ),
    "explain": _Entry(
        "Show where one step's time goes, op by op, and where GPU memory goes.", "explain.explain"
    ),
    "validate": _Entry(
        "Predict measured benchmark runs, and show the errors.", "validate.validate"
    ),
    "serve": _Entry(
        "Answer OpenAI API requests with a deployment's timing, without a GPU.", "serve.serve"
    ),
    "calibrate": _Entry("Adapt servesim to your GPUs and your server.", _CALIBRATE),
    "trace": _Entry("Summarise or export a trace or a generated load.", _TRACE),
    "list": _Entry("List the bundled models, GPUs or kernel tables.", _LIST),
}


class _Group(TyperGroup):
    entries: Mapping[str, _Entry] = _SERVESIM

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with exit_on_signals(), exit_on_errors():
            return super().main(*args, **kwargs)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.entries)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """For the list in `--help`, a command's summary is enough."""
        entry = self.entries.get(cmd_name)
        return entry and (self.commands.get(cmd_name) or TyperCommand(cmd_name, help=entry.summary))

    def load(self, name: str) -> Any:
        summary, target = self.entries[name]
        if not isinstance(target, str):
            group = _Group(name=name, help=summary, no_args_is_help=True, rich_markup_mode="rich")
            group.entries = target
            return group
        from servesim.cli.flags import command

        module, function = target.split(".")
        single = typer.Typer(add_completion=False)
        single.command(name, help=summary)(
            command(getattr(import_module(f"servesim.cli.{module}"), function))
        )
        return typer.main.get_command(single)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        from servesim.cli.flags import refuse_repeats

        # typer suggests the nearest of these for an unknown name.
        self.commands = {
            name: self.load(name) if name == args[0] else self.get_command(ctx, name)
            for name in self.entries
        }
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
    cls=_Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


@app.callback()
def _servesim() -> None:
    """Predict the throughput and latency of LLM serving from measured GPU kernels."""
