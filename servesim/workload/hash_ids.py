"""Reading the ids by which a trace says which prompts begin alike."""

import numpy as np
import pyarrow as pa

from servesim.errors import InputError
from servesim.files.arrow import to_numpy
from servesim.files.tabular import InputTable
from servesim.options.base import MAX_TOKENS
from servesim.options.traffic import Traffic
from servesim.workload.cells import constant, split_words
from servesim.workload.prefixes import chain
from servesim.workload.requests import Ints, Prefixes

MOONCAKE_TOKENS_PER_ID = 512
BAILIAN_TOKENS_PER_ID = 16


def read_prefixes(
    table: InputTable, traffic: Traffic, inputs: Ints, outputs: Ints
) -> Prefixes | None:
    """From `hash_ids`, which cover a prompt, or `prefix_ids`, which go on into its reply."""
    name = table.find(("prefix_ids", "hash_ids"))
    if name is None:
        traffic.refuse("tokens_per_id", because="to a trace without hash ids")
        return None
    words, counts = split_words(table, name)
    if not counts.any():
        return None
    covered = inputs + outputs if name == "prefix_ids" else inputs
    size = traffic.tokens_per_id or _tokens_per_id(table, counts, covered)
    table.check(
        name,
        counts > -(-covered // size),
        f"has more ids than the request has blocks of {size} tokens. Give --tokens-per-id",
    )
    whole_blocks = np.minimum(counts, covered // size)
    # The check above leaves at most one partial block to drop from a row.
    contents = np.delete(_as_integers(words), np.cumsum(counts)[counts > whole_blocks] - 1)
    return chain(contents, whole_blocks, size)


def _as_integers(words: pa.ChunkedArray) -> Ints:
    try:
        words.slice(0, 100).cast(pa.int64())  # Failing is slow in proportion to the ids that fail.
        return to_numpy(words.cast(pa.int64()))
    except pa.ArrowInvalid:  # Text, or beyond 64 bits: number the distinct ids instead.
        return to_numpy(pa.chunked_array(c.indices for c in words.dictionary_encode().chunks))


def _tokens_per_id(table: InputTable, counts: Ints, covered: Ints) -> int:
    if "tokens_per_id" in table:
        return constant(table, "tokens_per_id", MAX_TOKENS)
    fitting = [
        size
        for size in (MOONCAKE_TOKENS_PER_ID, BAILIAN_TOKENS_PER_ID)
        if ((counts == -(-covered // size)) | (counts == 0)).all()
    ]
    if len(fitting) == 1:
        return fitting[0]
    if "hash_ids" not in table:
        raise InputError(f"{table.path} needs a column tokens_per_id, or --tokens-per-id.")
    return BAILIAN_TOKENS_PER_ID if "parent_chat_id" in table else MOONCAKE_TOKENS_PER_ID
