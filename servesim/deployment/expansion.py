"""Replaces `--command`, and vLLM's spellings, by the plain options that they stand for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from servesim.deployment.spellings import respelled, with_ep_sizes
from servesim.errors import InputError
from servesim.model.load import load_model
from servesim.options.search import Search
from servesim.options.server import Server

Group = TypeVar("Group", Server, Search)


class Expanded(NamedTuple, Generic[Group]):
    options: Group
    unmodelled: tuple[str, ...] = ()
    """The command's flags that may affect performance, and are not simulated."""
    files: tuple[Path, ...] = ()
    """Those that the command was read from."""


def expand(options: Group) -> Expanded[Group]:
    if options.command:
        from servesim.deployment.command import read_command

        own = {name: v for name, v in vars(options).items() if v not in (None, "", ())}
        try:
            values, unmodelled, files = read_command(own.pop("command"), own)
        except InputError as error:
            raise InputError(f"In --command: {error}") from None
    elif options.given().keys() & {"data_parallel_size", "enable_expert_parallel", "enforce_eager"}:
        values, unmodelled, files = respelled(options.given(), load_model(options.model)), (), ()
    else:
        return Expanded(options)
    if isinstance(options, Server):
        values = with_ep_sizes(values)
    elif values.get("replicas") == 1 and not options.data_parallel_size:
        del values["replicas"]  # A command says what one replica is, not how many to buy.
    try:
        return Expanded(type(options)(**values), unmodelled, files)
    except InputError as error:
        raise InputError(f"With --command: {error}") if options.command else error from None


def unmodelled_note(flags: Sequence[str]) -> list[str]:
    names = ", ".join(" ".join(name.split()) for name in flags)
    return [f"The command has settings that are not modelled: {names}."] if flags else []
