"""A request while it is in flight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from servesim.engine.rank import Rank
    from servesim.engine.replica import Replica

NOT_YET = -1


@dataclass(slots=True, eq=False)
class Request:
    """Routers and schedulers may read the first group of fields, and change none."""

    index: int
    """Its row in the workload."""
    prompt: int
    output: int
    """Its output limit, which it always reaches."""
    tokens: int
    """Prompt and output so far. Not updated while it decodes: ask `Decodes.tokens`."""
    sent_ps: int
    computed: int = 0
    """Tokens whose KV exists, while it waits or prefills."""
    prefix_ids: Sequence[int] = ()
    preemptions: int = 0

    replica: Replica = None  # type: ignore[assignment]  # set as soon as it is routed
    rank: Rank | None = None
    twin: Request | None = None  # the same request in the other pool
    due_ps: int = 0  # when it reaches its replica's inbox

    blocks: int = 0  # held before it decodes; 0 while it waits
    final_blocks: int = 0  # held in its last step
    pinned_ids: int = 0
    window_ids: int = 0  # how far its windowed layers have been published
    fork_ids: int = 0  # how many of its ids were cached when it was admitted
    origin: float = 0  # its context, less the tokens that its batch has emitted
    last_step: int = 0

    seen_ps: int = NOT_YET
    scheduled_ps: int = NOT_YET
    prefilled_ps: int = NOT_YET
    transferred_ps: int = NOT_YET
    first_token_ps: int = NOT_YET
    token_ps: int = NOT_YET  # its latest token, while it is not in step with a batch
    hit_tokens: int = 0
    offload_hit_tokens: int = 0
