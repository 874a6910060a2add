"""CPU time and peak memory, each time of a fresh process.

A child's peak starts from its parent's, so the benchmark itself imports only the standard library.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_TIMER = """
import gc, sys, time, timeit
from pathlib import Path
from servesim.api import *
statement, setup, repeat = sys.argv[1:]
timer = timeit.Timer(statement, f"gc.enable(); {setup}", time.process_time, globals())
print(min(timer.repeat(int(repeat), number=1)))
"""


class Usage(NamedTuple):
    cpu_s: float
    """User and system time, of all threads and workers."""
    peak_mib: float
    """Of the largest process."""


def of_command(arguments: str) -> Usage:
    """A whole `servesim` process."""
    return _run([Path(sys.executable).with_name("servesim"), *shlex.split(arguments)])[0]


def of_call(statement: str, setup: str = "", repeat: int = 1, tree: Path | None = None) -> Usage:
    """The quickest of some runs of a statement, imports and `setup` aside. The first is cold.

    `tree` is a checkout of servesim to use in place of the installed one.
    """
    python = ["env", f"PYTHONPATH={tree}", sys.executable] if tree else [sys.executable]
    usage, last_line = _run([*python, "-c", _TIMER, statement, setup, str(repeat)])
    return usage._replace(cpu_s=float(last_line))


def of_peer(script: Path, trace: Path, replicas: int) -> Usage:
    """The script replays a trace, and ends with a line that has `cpu_s=S` and `rss_mib=M`."""
    _, last_line = _run(["env", f"REPLICAS={replicas}", script, trace], subprocess.STDOUT)
    figures = dict(word.split("=") for word in last_line.split())
    return Usage(float(figures["cpu_s"]), float(figures["rss_mib"]))


def _run(command: list[str | Path], errors: int | None = None) -> tuple[Usage, str]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{output}\nThis failed: {shlex.join(map(str, command))}")
    peak_mib = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Usage(used.ru_utime + used.ru_stime, peak_mib), output.strip().rpartition("\n")[2]
