"""What a fit must know of a benchmarked server, beyond what its result files say."""

from dataclasses import field, fields
from typing import Any

from servesim.options.base import Options, option, options
from servesim.options.server import (
    CommandOptions,
    EngineOptions,
    PrefillOptions,
    QuantName,
    Server,
    WiringOptions,
)
from servesim.options.traffic import MAX_REQUESTS


def _unsaid(name: str) -> Any:
    """`Server`'s option with no default, so that a flag left out contradicts no file."""
    metadata = next(spec.metadata for spec in fields(Server) if spec.name == name)
    return field(default=None, metadata=metadata)


@options
class _Outline(Options):
    model: str | None = _unsaid("model")
    gpu: str | None = _unsaid("gpu")
    quant: QuantName | None = _unsaid("quant")
    engine: str | None = _unsaid("engine")
    tp: int | None = _unsaid("tp")
    ep: int | None = _unsaid("ep")
    attention_dp: int | None = _unsaid("attention_dp")
    pp: int | None = _unsaid("pp")
    replicas: int | None = _unsaid("replicas")


@options
class Benchmarked(CommandOptions, WiringOptions, EngineOptions, PrefillOptions, _Outline):
    """What neither these nor a file set has the default of `Server`. A fit takes no profile."""

    concurrency: int | None = option(
        None, help="The benchmark's clients.", panel="Load", ge=1, le=MAX_REQUESTS
    )
    length_spread: float | None = option(
        None,
        help="For a vllm bench serve summary: how far lengths lay either side of their mean, as a "
        "share of it. Default: 0 if the replies were equally long, or else 0.2.",
        panel="Load",
        ge=0,
        le=1,
    )
    workers: int | None = option(
        None, help="Local processes. Default: one per core.", panel="Scale", ge=1, le=1024
    )
