"""The commands that start a deployment's replicas under its framework."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from servesim.deployment.spec import DeploymentSpec
from servesim.files.bundled import MODEL_SPECS, bundled
from servesim.frameworks.base import PoolSpec


def launch_script(spec: DeploymentSpec) -> str:
    """One command for each pool, with comments on what is left to the user."""
    checkpoint, last = _checkpoint(spec.model_source), spec.pools[-1]
    lines = []
    if checkpoint is None:
        lines.append(_comment(f"Set MODEL to a {last.quant} checkpoint of {spec.model.name}."))
    elif last.given_quant:
        lines.append(_comment(f"The checkpoint must be in {last.quant}."))
    for pool in spec.pools:
        role = f" for {pool.role}" if spec.is_disaggregated else ""
        gpus = f"{pool.layout.gpus} × {pool.gpu.name}"
        lines.append(_comment(f"Start {pool.replicas} of this{role}, each on {gpus}."))
        lines += map(_comment, _caveats(pool))
        lines.append(pool.command('"$MODEL"' if checkpoint is None else shlex.quote(checkpoint)))
    if spec.is_disaggregated or last.replicas > 1:
        kind = "disaggregating " if spec.is_disaggregated else ""
        policy = spec.options.router or "round-robin"
        lines.append(_comment(f"Give each its own port, behind a {kind}{policy} router."))
    return "\n".join(lines)


def _caveats(pool: PoolSpec) -> Iterator[str]:
    if pool.layout.gpus > pool.gpu.gpus_per_node:
        yield "A replica spans several nodes: add the engine's multi-node flags."
    yield from pool.caveats()
    if pool.draft_tokens:
        yield "Drafting uses the checkpoint's own MTP layer; name a draft model if it has none."
    if gib := pool.given.kv_offload_gib:
        yield f"Also turn on {gib:g} GiB of CPU prefix cache for each GPU."


def _checkpoint(model: str) -> str | None:
    """A folder or hub id. A bundled name or a lone spec says nothing of where weights are."""
    path = Path(model)
    if model.lower() in bundled(MODEL_SPECS) or (path.is_file() and path.name != "config.json"):
        return None
    return str((path.parent if path.is_file() else path).absolute()) if path.exists() else model


def _comment(text: str) -> str:
    """A name from a user's file may hold a line break, which would end the comment."""
    return "# " + " ".join(text.split())
