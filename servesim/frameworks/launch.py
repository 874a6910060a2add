"""What a launch script gives a framework, and the commands that it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from servesim.engine import Role
from servesim.frameworks.shell import Shell, variable
from servesim.options.server import EngineOptions

# The script sets these for each process whose command uses them.
ADDRESS = variable("ADDRESS")
PORT = variable("PORT")
TRANSFER_PORT = variable("TRANSFER_PORT")
"""For the handshake before KV moves. The next port is free too, and so on for each GPU."""
NODE_RANK = variable("NODE_RANK")
HEAD = variable("HEAD")
"""The address of the replica's first node."""
MPI_HOSTS = variable("MPI_HOSTS")
"""The replica's nodes, each with its count of GPUs."""
DRAFT_MODEL = variable("DRAFT_MODEL")
"""The user sets it, to an EAGLE-3 model, if the checkpoint has no MTP layer."""

ROUTER_WAIT_S = 3600
"""Loading a large model and capturing its graphs takes longer than routers wait by default."""

_VLLM_POLICIES = {
    "round-robin": "round_robin",
    "least-loaded": "least_load",
    "random": "random",
    "prefix-aware": "cache_aware",
    "prefix-estimated": "cache_aware",
    "session": "consistent_hash",
}


DISK_FOLDER, SHARED_FOLDER = "kv-disk", "kv-shared"


class Setup(NamedTuple):
    """What a pool's command depends on, besides the pool."""

    checkpoint: str
    """Already quoted."""
    nodes: int
    """Of one replica."""
    router: str


class Endpoint(NamedTuple):
    """Where a replica listens."""

    host: str
    """An address, or a variable to expand within double quotes."""
    port: int
    transfer_port: int

    @property
    def url(self) -> Shell:
        return Shell(f'"http://{self.host}:{self.port}"')


Endpoints = Mapping[Role, Sequence[Endpoint]]


@dataclass(frozen=True)
class Command:
    program: str
    """Shell text, up to the first flag."""
    flags: Mapping[str, Any]
    variables: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """YAML files to write first. The shell expands them, so they must hold no text of a user's."""
    other_nodes: Mapping[str, Any] | None = None
    """Further flags on all nodes of a replica but the first. None if the first starts the rest."""
    notes: Sequence[str] = ()
    """What whoever runs it must know."""


def vllm_router(endpoints: Endpoints, policy: str) -> Command:
    """It balances any servers with OpenAI's API, and pairs vLLM's prefill and decode servers."""
    urls = {role: [each.url for each in endpoints.get(role, ())] for role in Role}
    flags = {
        "--host": ADDRESS,
        "--port": PORT,
        "--policy": _VLLM_POLICIES[policy],
        "--worker-startup-timeout-secs": ROUTER_WAIT_S,
        "--worker-urls": tuple(urls[Role.SERVER]),
        "--vllm-pd-disaggregation": Role.PREFILL in endpoints,
        "--prefill": urls[Role.PREFILL],
        "--decode": urls[Role.DECODE],
    }
    notes = ["The router is in the package vllm-router."]
    if policy == "session":
        notes.append("Clients name their session in the header X-Session-ID.")
    return Command("vllm-router", flags, notes=notes)


def storage_notes(given: EngineOptions) -> list[str]:
    notes = []
    if gib := given.kv_disk_gib:
        notes.append(f"Put {DISK_FOLDER} on a local disk with {gib:g} GiB for each GPU.")
    if gib := given.kv_shared_gib:
        notes.append(f"Put {SHARED_FOLDER} on a file system of {gib:g} GiB that all nodes mount.")
    return notes
