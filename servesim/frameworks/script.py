"""The servers that a launch command or a script starts."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

from servesim.engine import Role
from servesim.errors import InputError
from servesim.files.shell.statements import calls
from servesim.files.streams import read_text
from servesim.frameworks.command import Command, command_kinds
from servesim.options.base import flag

MAX_SCRIPT_BYTES = 2**20

# The first comment of a script from --launch. The command alone may not tell these.
_TITLE = re.compile(r"#!.*\n# (?P<model>.+?) \((?P<quant>\w+)\), \w+ (?P<release>[\d.]+),")
_ROUTERS = {
    "power_of_two": "least-loaded",
    "least_load": "least-loaded",
    "cache_aware": "prefix-aware",
}


class StartedPool(NamedTuple):
    command: Command
    options: dict[str, Any]
    copies: int
    """How many times the script starts that command."""


class Script:
    """`source` is its text, or the path of its file."""

    def __init__(self, source: str | Path) -> None:
        text, self.files = str(source), list[Path]()
        # Unlike pathlib, os.path takes any text for a path, however long.
        if os.path.isfile(text) or len(text.split()) == 1:  # noqa: PTH113
            self.files.append(Path(text))
            text = read_text(self.files[0], MAX_SCRIPT_BYTES)
        elif len(text) > MAX_SCRIPT_BYTES:
            raise InputError(f"it is over the limit of {MAX_SCRIPT_BYTES:,} characters.")
        folder = self.files[0].parent if self.files else Path()
        made, kinds = calls(text), command_kinds()
        found = (kind.started_by(call, folder) for call, kind in product(made, kinds))
        commands = [command for command in found if command]
        if not commands:
            starts = ", ".join(f"'{kind.entry_points[0]}'" for kind in kinds)
            raise InputError(f"it starts no server. Put one of {starts} before its flags.")
        self.files += dict.fromkeys(file for command in commands for file in command.files)
        self.commands = [c for c in commands if not c.joins_another()] or commands[:1]
        words = (word for call in reversed(made) for word in call.words)
        self.release = next(filter(None, map(commands[0].release_in, words)), None)
        policies = (b for call in made for a, b in pairwise(call.words) if a == "--policy")
        self.router = _ROUTERS.get(next(policies, ""))
        self.checkpoint, self.quant = self.commands[0].checkpoint(), None
        if title := _TITLE.match(text):
            if self.checkpoint == "$MODEL":
                self.checkpoint = title["model"]
            self.quant = title["quant"]
            if title["release"] != ".".join(map(str, commands[0].pool.default_version)):
                self.release = self.release or title["release"]

    def pools(self, overrides: Mapping[str, Any]) -> list[StartedPool]:
        """In the order in which a request meets them. Like commands are one pool's replicas."""
        by_role: dict[Role, list[Command]] = {}
        for command in self.commands:
            by_role.setdefault(command.role(), []).append(command)
        engines = {command.engine() for command in self.commands}
        if len(engines) > 1 or (Role.SERVER in by_role and len(by_role) > 1):
            raise InputError("it starts servers of several kinds. Give the line of one.")
        roles = sorted(by_role, key=lambda role: role is not Role.PREFILL)
        return [_pool(by_role[role], overrides) for role in roles]


def _pool(commands: list[Command], overrides: Mapping[str, Any]) -> StartedPool:
    first, *others = ({"model": c.checkpoint()} | c.options(overrides) for c in commands)
    for other in others:
        differing = (name for name in first | other if first.get(name) != other.get(name))
        if name := next((name for name in differing if name not in overrides), None):
            raise InputError(
                f"it starts servers that differ in {flag(name)}. Give the line of one."
            )
    del first["model"]
    copies = sum(not command.call.is_alternative for command in commands)
    return StartedPool(commands[0], first, max(1, copies))
