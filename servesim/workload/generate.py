"""Generated requests: their lengths, shared prefixes and chats."""

from dataclasses import replace

import numpy as np

from servesim.errors import InputError
from servesim.options.base import MAX_TOKENS
from servesim.options.traffic import DEFAULT_REQUESTS, Traffic
from servesim.workload.images import Encoder, flagged_images, with_image_tokens
from servesim.workload.lengths import draw_lengths
from servesim.workload.prefixes import (
    check_id_count,
    offsets_of,
    positions,
    ranges,
    take_prefixes,
    tokens_per_id_for,
)
from servesim.workload.requests import Dependencies, Ints, Labels, Prefixes, Workload
from servesim.workload.seeds import Stream, generator


def generate(
    traffic: Traffic, pairs: Workload | None = None, encoder: Encoder | None = None
) -> Workload:
    """Requests that are all ready at once. The turns of a chat are consecutive.

    `pairs` has the lengths to draw from, if `traffic` names a file of them.
    """
    count = traffic.size()[0] or DEFAULT_REQUESTS
    inputs, outputs = draw_lengths(traffic, count, pairs)
    images = flagged_images(traffic, count)
    own = Workload(np.zeros(count), inputs, outputs, images=images)
    if encoder:
        own = with_image_tokens(own, encoder)
    elif images and (traffic.turns or traffic.distinct_prompts):
        raise InputError(
            "What prompts share depends on how many tokens the model makes of an image. "
            "Run simulate, whose --requests writes this load as a trace."
        )
    return replace(_sharing(traffic, own.input_tokens, outputs), images=own.images)


def _sharing(traffic: Traffic, inputs: Ints, outputs: Ints) -> Workload:
    """Requests whose own tokens follow the prefix and the chat so far."""
    count = len(inputs)
    if traffic.distinct_prompts:
        return _repeating(traffic, inputs[: traffic.distinct_prompts], outputs)
    if traffic.turns is None and traffic.prefix_len is None:
        return Workload(np.zeros(count), inputs, outputs)

    sizes = _chat_sizes(traffic, count)
    turn = positions(sizes)
    earlier_tokens = offsets_of(inputs + outputs)[:-1]
    prompts = (
        (traffic.prefix_len or 0)
        + earlier_tokens
        - earlier_tokens[np.arange(count) - turn]
        + inputs
    )
    if prompts.max() > MAX_TOKENS:
        raise InputError(
            f"Prompts would reach {prompts.max():,} tokens, over the limit of {MAX_TOKENS:,}. "
            "Lower --turns or the lengths."
        )
    return Workload(
        np.zeros(count),
        prompts,
        outputs,
        prefixes=_prefixes(traffic, sizes, prompts + outputs),
        dependencies=_turns(traffic, turn) if turn.any() else None,
        sessions=Labels(np.cumsum(turn == 0) - 1) if turn.any() else None,
    )


def _repeating(traffic: Traffic, inputs: Ints, outputs: Ints) -> Workload:
    """A shuffled pool of prompts, one for each of `inputs`, sent round and round."""
    shared, prompts = traffic.prefix_len or 0, inputs + (traffic.prefix_len or 0)
    tokens_per_id = tokens_per_id_for(prompts)
    counts, rounds = prompts // tokens_per_id, -(-len(outputs) // len(inputs))
    check_id_count(int(counts.sum()) * rounds)
    drawn = generator(traffic.seed, Stream.PREFIXES).permutation(len(inputs))
    ones = np.ones_like(counts)
    shared_ids = shared // tokens_per_id
    ids = _first_places(ones, counts, drawn % traffic.num_prefixes, shared_ids)
    rows = np.arange(len(outputs)) % len(inputs)
    prefixes = take_prefixes(Prefixes(ids, offsets_of(counts), tokens_per_id), rows)
    return Workload(np.zeros(len(rows)), prompts[rows], outputs, prefixes=prefixes)


def _chat_sizes(traffic: Traffic, count: int) -> Ints:
    """Turns in each chat, adding up to `count`. The last chat may be cut short."""
    low, high = traffic.bounds("turns") if traffic.turns else (1, 1)
    random = generator(traffic.seed, Stream.TURNS)
    ends = np.cumsum(random.integers(low, high + 1, count // low + 1))
    return np.diff(ends[ends < count], prepend=0, append=count)


def _turns(traffic: Traffic, turn: Ints) -> Dependencies | None:
    random = generator(traffic.seed, Stream.THINKING)
    think_s = random.exponential(traffic.think_time_s, len(turn))
    return Dependencies.chains(np.where(turn > 0, np.arange(len(turn)) - 1, -1), think_s)


def _prefixes(traffic: Traffic, sizes: Ints, total_tokens: Ints) -> Prefixes | None:
    """Blocks within the shared prefix belong to the prefix drawn, and later ones to the chat."""
    in_chats = len(sizes) < len(total_tokens)
    shared_tokens = traffic.prefix_len or 0
    tokens_per_id = _tokens_per_id(traffic, in_chats)
    covered = total_tokens if in_chats else np.full_like(total_tokens, shared_tokens)
    counts = covered // tokens_per_id
    check_id_count(int(counts.sum()))
    if not counts.any():
        return None
    random = generator(traffic.seed, Stream.PREFIXES)
    drawn = random.integers(traffic.num_prefixes, size=len(sizes))
    ids = _first_places(sizes, counts, drawn, shared_tokens // tokens_per_id)
    return Prefixes(ids, offsets_of(counts), tokens_per_id)


def _first_places(sizes: Ints, counts: Ints, drawn: Ints, shared_ids: int) -> Ints:
    """The ids that `numbered` would give. Without its sort, they need a third of the memory."""
    offsets, openers = offsets_of(counts), offsets_of(sizes)[:-1]
    added = np.diff(counts, prepend=0)
    added[openers] = counts[openers]
    # The ids of each chat's last turn, of which every earlier turn has a leading part.
    whole, starts = ranges(offsets[1:] - added, added), offsets_of(added)[openers]
    _, first_chat, prefix = np.unique(drawn, return_index=True, return_inverse=True)
    shared = np.full_like(sizes, shared_ids)
    whole[ranges(starts, shared)] = ranges(offsets[openers[first_chat[prefix]]], shared)
    return whole[ranges(np.repeat(starts, sizes), counts)]


def _tokens_per_id(traffic: Traffic, in_chats: bool) -> int:
    """The coarsest id that hides little of what is shared, since cache work grows with ids."""
    shared = traffic.prefix_len or 0
    per_turn = (sum(traffic.bounds("input_len")) + sum(traffic.bounds("output_len"))) / 2
    for size in (512, 256, 128, 64, 32):
        if shared % size <= shared / 32 and (not in_chats or size <= per_turn / 8):
            return size
    return 16
