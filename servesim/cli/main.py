"""The `servesim` command and its subcommands."""

import typer

app = typer.Typer(
    help="Predict the throughput and latency of LLM serving from measured GPU kernels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
