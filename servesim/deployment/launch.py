"""The shell script that starts a deployment as it was simulated."""

import shlex
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import yaml

from servesim.deployment.placement import Place, Placement, place
from servesim.deployment.spec import DeploymentSpec
from servesim.files.bundled import MODEL_SPECS, bundled
from servesim.files.output import replacing
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.launch import ADDRESS, Command, Endpoint, Setup
from servesim.frameworks.shell import Shell, arguments, assignments, comment, variable

_LOOPBACK = "127.0.0.1"
# A replica's ports follow from its first GPU. They are spaced, as engines use the next few too.
_FIRST_PORT, _FIRST_TRANSFER_PORT, _PORTS_PER_GPU = 8100, 20000, 10

_SCRIPT_ARGUMENTS = '"$@"'
_STOP_ALL = """\
# When this script or any of its processes ends, all of them stop.
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT"""
_ON_NODE = """\
# Runs a command on a node, with this folder and PATH. With -tt, it stops when ssh does.
on() {
  local node=$1
  shift
  case $node in localhost | 127.* | "$HOSTNAME") exec env "$@" ;; esac
  exec ssh -tt -- "$node" "cd $(printf %q "$PWD"); exec env $(printf '%q ' PATH="$PATH" "$@")"
}"""


def write_launch_script(script: str, path: Path) -> None:
    """Whoever may read the file may run it."""
    with replacing(path) as draft:
        draft.write_text(script + "\n", encoding="utf-8")
        mode = draft.stat().st_mode
        draft.chmod(mode | (mode & 0o444) >> 2)


def launch_script(spec: DeploymentSpec) -> str:
    """Give it a compiled deployment's spec, whose context fits the KV pool."""
    placement, checkpoint = place(spec.pools), _checkpoint(spec)
    policy = spec.options.router or "round-robin"
    model = variable("MODEL") if checkpoint is None else shlex.quote(checkpoint)
    commands = [
        pool.command(Setup(model, len(places[0].nodes), policy))
        for pool, places in zip(spec.pools, placement.replicas, strict=True)
    ]
    notes = dict.fromkeys(note for command in commands for note in command.notes)
    if spec.pools[-1].is_over_context:
        notes["The context is over the model's, so pass rotary scaling that covers it."] = None
    if spec.pools[-1].given.autoscaler:
        notes["It starts the first replicas. The autoscaler is your cluster's to run."] = None
    heading = [spec.title, *spec.notes, "This script's arguments go to each server.", *notes]
    sections = [
        "\n".join(["#!/usr/bin/env bash", *map(comment, heading)]),
        "\n".join(_inputs(spec, placement, needs_model=checkpoint is None)),
    ]
    if _has_router(spec) or len(placement.nodes) > 1:
        sections += _processes(spec, placement, commands, policy)
    else:
        sections += [*_files(commands[0]), _text(commands[0], _SCRIPT_ARGUMENTS)]
    return "\n\n".join(sections)


def _has_router(spec: DeploymentSpec) -> bool:
    return sum(pool.replicas for pool in spec.pools) > 1


def _checkpoint(spec: DeploymentSpec) -> str | None:
    """A folder or hub id. None if the user named only a spec, or weights in another format."""
    model, path, pool = spec.model_source, Path(spec.model_source), spec.pools[-1]
    if model.lower() in bundled(MODEL_SPECS) or (path.is_file() and path.name != "config.json"):
        return None
    if pool.quant != spec.model.quant and not pool.quantizes_at_load:
        return None
    return str((path.parent if path.is_file() else path).absolute()) if path.exists() else model


def _inputs(spec: DeploymentSpec, placement: Placement, needs_model: bool) -> Iterator[str]:
    """The variables that the user must or may set."""
    if needs_model:
        pool = spec.pools[-1]
        quant = spec.model.quant if pool.quantizes_at_load else pool.quant
        yield comment(f"MODEL is the folder or hub id of {spec.model.name} in {quant}.")
        yield f': "${{MODEL:?Set it to a checkpoint in {quant}.}}"'
    if spec.pools[-1].draft_tokens and not spec.model.mtp:
        yield "# The checkpoint has no MTP layer, so DRAFT_MODEL is an EAGLE-3 model for it."
        yield ': "${DRAFT_MODEL:?Set it to a folder or hub id.}"'
    if len(placement.nodes) > 1:
        yield "# Each HOST is a node's address, by which both ssh and the other nodes reach it."
        for gpu, nodes in groupby(enumerate(placement.nodes), key=lambda node: node[1]):
            yield comment(f"Nodes of {gpu.gpus_per_node} × {gpu.name}:")
            yield from (f': "${{HOST_{node}:?Set it to a node.}}"' for node, _ in nodes)
    if _has_router(spec) or len(placement.nodes) == 1:
        yield "# Clients connect here."
        yield f"ADDRESS=${{ADDRESS:-{_LOOPBACK}}}"
    else:
        yield "# Clients connect to this port of HOST_0."
    yield "PORT=${PORT:-8000}"


def _processes(
    spec: DeploymentSpec, placement: Placement, commands: list[Command], policy: str
) -> Iterator[str]:
    """A function for each pool, a call for each process, and the router."""
    is_remote, has_router = len(placement.nodes) > 1, _has_router(spec)
    hosts = [f"$HOST_{node}" for node in range(len(placement.nodes))] if is_remote else [_LOOPBACK]
    yield _STOP_ALL
    if is_remote:
        yield _ON_NODE
    start = f"on {ADDRESS}" if is_remote else "exec env"
    endpoints = {}
    for pool, places, command in zip(spec.pools, placement.replicas, commands, strict=True):
        yield from _files(command)
        body = _text(command, _SCRIPT_ARGUMENTS, f'{start} CUDA_VISIBLE_DEVICES="$GPUS"', "  ")
        calls = (
            call for each in places for call in _calls(pool, command, body, each, hosts, has_router)
        )
        yield "\n".join([f"{pool.role}() {{", body, "}", *calls])
        endpoints[pool.role] = [_endpoint(each, hosts) for each in places]
    if has_router:
        router = spec.pools[-1].router_command(endpoints, policy)
        yield from _files(router)
        yield "\n".join([*map(comment, router.notes), _text(router, "&")])
    yield "wait -n"


def _endpoint(replica: Place, hosts: list[str]) -> Endpoint:
    offset = _PORTS_PER_GPU * replica.gpus[0]
    return Endpoint(hosts[replica.nodes[0]], _FIRST_PORT + offset, _FIRST_TRANSFER_PORT + offset)


def _calls(
    pool: PoolSpec, command: Command, body: str, replica: Place, hosts: list[str], has_router: bool
) -> Iterator[str]:
    """The lines that start one replica, with the variables that `body` uses."""
    endpoint, own = _endpoint(replica, hosts), [hosts[node] for node in replica.nodes]
    for rank, host in enumerate(own[:1] if command.other_nodes is None else own):
        values = {
            "ADDRESS": Shell(host),
            "GPUS": ",".join(map(str, replica.gpus)),
            "PORT": endpoint.port if has_router else None,
            "TRANSFER_PORT": endpoint.transfer_port,
            "NODE_RANK": rank,
            "HEAD": Shell(endpoint.host),
            "MPI_HOSTS": Shell(",".join(f"{each}:{len(replica.gpus)}" for each in own)),
        }
        used = {name: value for name, value in values.items() if variable(name) in body}
        further = arguments(command.other_nodes or {}) if rank else ()
        yield " ".join([*assignments(used), pool.role, *further, _SCRIPT_ARGUMENTS, "&"])


def _text(command: Command, last: str, first: str | None = None, indent: str = "") -> str:
    """With a line for each variable and flag."""
    before = [*filter(None, [first]), *assignments(command.variables)]
    lines = [*before, command.program, *arguments(command.flags)]
    return indent + f" \\\n{indent}  ".join(lines) + f" {last}"


def _files(command: Command) -> Iterator[str]:
    for name, options in command.files.items():
        yield f"cat > {name} <<EOF\n{yaml.safe_dump(dict(options), sort_keys=False)}EOF"
