"""Runs a launch script in bash, with programs that only record how they were started."""

import os
import re
import subprocess
from dataclasses import dataclass

from servesim import Deployment, Server
from servesim.deployment.launch import launch_script

PROGRAMS = ("vllm", "python3", "trtllm-serve", "mpirun", "vllm-router")
RECORD = """\
printf '%s\\0' "${0##*/}" "$@" > "$RECORDS/$$.words"
env -0 > "$RECORDS/$$.env"
"""
# As on a real node, a new shell parses the command, and the script's variables are not there.
SSH = 'exec env -i RECORDS="$RECORDS" NODE="$3" bash -c "$4"'


@dataclass
class Process:
    words: list[str]
    variables: dict[str, str]

    def value(self, flag):
        return self.words[self.words.index(flag) + 1] if flag in self.words else None

    @property
    def is_router(self):
        return bool({"vllm-router", "sglang_router.launch_router", "disaggregated"} & {*self.words})

    @property
    def node(self):
        return self.variables.get("NODE")


def script_of(**options):
    return launch_script(Deployment(Server(**options)).spec)


def environment(script, folder, program=RECORD):
    """Variables under which `script` finds only stand-ins."""
    programs, records = folder / "programs", folder / "records"
    for path in (programs, records):
        path.mkdir(parents=True, exist_ok=True)
    for record in records.iterdir():
        record.unlink()
    for name, text in (dict.fromkeys(PROGRAMS, program) | {"ssh": SSH}).items():
        (programs / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (programs / name).chmod(0o755)
    hosts = {f"HOST_{node}": f"node{node}" for node in re.findall(r"\{HOST_(\d+)", script)}
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    return hosts | {"PATH": path, "RECORDS": str(records), "MODEL": "model", "DRAFT_MODEL": "draft"}


def started(script, folder, *arguments, **variables):
    """The processes, in the order of their addresses."""
    # The first stand-in to end would otherwise stop the others before they had recorded.
    command = ["bash", "-c", f"kill() {{ :; }}\n{script}", "start.sh", *arguments]
    env = environment(script, folder) | variables
    subprocess.run(command, cwd=folder, env=env, check=True)
    processes = []
    for record in (folder / "records").glob("*.words"):
        words, pairs = (record.with_suffix(end).read_text() for end in (".words", ".env"))
        variables = dict(pair.split("=", 1) for pair in pairs.split("\0")[:-1])
        processes.append(Process(words.split("\0")[:-1], variables))
    return sorted(processes, key=lambda p: (p.is_router, p.node or "", p.value("--port") or ""))
