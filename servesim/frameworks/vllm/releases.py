"""What differs between vLLM's releases.

A change is listed under the first release known to have it. It may have come a few before.
"""

from dataclasses import dataclass

from servesim.frameworks.releases import Releases


@dataclass(frozen=True)
class Release:
    block_size: int = 16
    memory_fraction: float = 0.9
    largest_budget: int = 8192
    """On GPUs of 160 GiB and more."""
    kept_small: tuple[int, ...] = (80,)
    """Compute capabilities that get the small defaults, however large their memory."""
    async_scheduling: bool = False
    async_pipelines: bool = False
    """Whether async scheduling hides the host's work in a pipeline too."""
    caches_hybrids: bool = False
    whole_graphs: bool = False
    parses_chat_templates: bool = False
    sm100_graph_tokens: int = 512
    sm100_prefill_graph_tokens: int = 0
    """If set, prefills and decodes have separate lists of sizes on SM100, and under a given cap."""
    tuned_sm100_experts: bool = False
    """Before that, SM100 ran bf16 and FP8 experts on Triton's default tiles, or padded."""
    sorts_logits: bool = False
    """Whether top-p sorts the whole vocabulary for each request."""
    sampler_bytes: int = 37
    """For each logit at the profiled peak. Sorting for top-p takes most of it."""
    collectives_gib: float = 1.1
    """What start-up logs show outside PyTorch, for GPUs joined by a switch that reduces."""
    long_indexed_contexts: int = 40
    """How many contexts of over 256K tokens an indexer's workspace holds."""
    deducts_graphs: bool = False
    measures_memory: bool = False
    """Whether the KV pool takes what is free after graph capture."""
    needs_a_state_per_slot: bool = False
    fp8_expert_multiple: int = 128
    """What must divide a shard of a block-FP8 expert."""
    routes_by_kv_use: bool = False
    limits_queues: bool = False
    has_storage_tiers: bool = False
    yarn_sets_context: bool = True
    """Whether YaRN's original length times its factor replaces the model's own context."""
    least_pipeline_chunk: int = 0
    """If set, waiting prompts are spread over a pipeline's stages, in chunks of at least this."""


RELEASES = Releases(
    Release(),
    {
        (0, 11, 0): {"whole_graphs": True, "parses_chat_templates": True},
        (0, 11, 1): {"sorts_logits": True, "parses_chat_templates": False},
        (0, 14, 0): {"async_scheduling": True},
        (0, 17, 0): {"sorts_logits": False, "tuned_sm100_experts": True},
        (0, 19, 0): {"sampler_bytes": 15, "collectives_gib": 1.85},
        (0, 21, 0): {"deducts_graphs": True},
        (0, 24, 0): {
            "memory_fraction": 0.92,
            "async_pipelines": True,
            "needs_a_state_per_slot": True,
        },
        (0, 28, 0): {
            "largest_budget": 16384,
            "caches_hybrids": True,
            "sm100_graph_tokens": 1024,
            "routes_by_kv_use": True,
        },
        (0, 30, 0): {"yarn_sets_context": False},
        (0, 32, 0): {"fp8_expert_multiple": 32, "sampler_bytes": 12},
        (0, 36, 0): {
            "block_size": 64,
            "kept_small": (80, 121),
            "measures_memory": True,
            "long_indexed_contexts": 16,
            "sm100_prefill_graph_tokens": 8192,
            "least_pipeline_chunk": 4096,
            "limits_queues": True,
            "has_storage_tiers": True,
        },
    },
)
