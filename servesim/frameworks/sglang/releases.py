"""What differs between SGLang's releases.

A change is listed under the first release known to have it. It may have come a few before.
"""

from dataclasses import dataclass
from typing import NamedTuple

from servesim.frameworks.releases import Releases


class GpuClass(NamedTuple):
    """The defaults for GPUs with at least `memory_gib`."""

    memory_gib: int
    chunk: int
    graph_cap: int
    graph_cap_from_tp4: int


_SMALL = GpuClass(0, 2048, 8, 8)
_LARGE = (GpuClass(60, 8192, 256, 512), GpuClass(160, 16384, 512, 512))


@dataclass(frozen=True)
class Release:
    gpu_classes: tuple[GpuClass, ...] = (
        _SMALL,
        GpuClass(20, 2048, 24, 80),
        GpuClass(35, 4096, 32, 160),
        *_LARGE,
    )
    graphs_cover_given_slots: bool = False
    """Whether `--max-running-requests`, if given, is the default graph cap."""
    plain_prefill_graph_tokens: int = 0
    """The largest prefill graph, in releases that have them only without DP and drafts."""
    prefill_graphs_cover_chunk: bool = False
    overlaps_drafts: bool = False
    extra_buffer: bool = False
    """Whether hybrid models default to that strategy, which overlaps and caches at forks."""
    max_prefill_covers_chunk: bool = False
    skips_reads_with_dp: bool = False
    """Whether attention-DP ranks may look for new requests less often than at every step."""
    pipelines_drafts: bool = False
    """Whether a prefill server may have both stages and drafts. No other server may."""
    projects_decodes: bool = False
    """Whether it admits forced output lengths by running every decode to its end."""
    draft_reserve_mib: int = 2048
    reserves_by_role: bool = False
    """Whether the memory reserve counts just the graphs and activations that a server has."""
    fp8_expert_multiple: int = 128
    """What must divide a shard of a block-FP8 expert."""


RELEASES = Releases(
    Release(),
    {
        (0, 5, 10): {"plain_prefill_graph_tokens": 2048},
        (0, 5, 11): {"overlaps_drafts": True},
        (0, 5, 13): {"prefill_graphs_cover_chunk": True},
        (1, 0, 0): {
            "graphs_cover_given_slots": True,
            "extra_buffer": True,
            "max_prefill_covers_chunk": True,
            "skips_reads_with_dp": True,
            "pipelines_drafts": True,
            "projects_decodes": True,
            "draft_reserve_mib": 0,
            "reserves_by_role": True,
            "fp8_expert_multiple": 32,
        },
        (1, 0, 1): {"gpu_classes": (_SMALL, GpuClass(20, 4096, 128, 160), *_LARGE)},
    },
)
