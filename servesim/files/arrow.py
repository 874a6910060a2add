"""To and from Arrow's arrays.

Arrow's own conversions import pandas, which takes longer than reading or writing most files.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def to_numpy(numbers: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    chunks = numbers.chunks if isinstance(numbers, pa.ChunkedArray) else [numbers]
    return np.concatenate([*map(np.from_dlpack, chunks)] or [np.zeros(0, np.int64)])


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Numbers or booleans. NaN becomes null."""
    if values.dtype == bool:
        return from_numpy(values.astype(np.uint8)).cast(pa.bool_())
    kind, data = pa.from_numpy_dtype(values.dtype), pa.py_buffer(np.ascontiguousarray(values))
    cells = pa.Array.from_buffers(kind, len(values), [None, data])
    if values.dtype.kind == "f" and np.isnan(values).any():
        return pc.if_else(cells.is_nan(), pa.nulls(len(cells), kind), cells)
    return cells


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode("utf-8", "replace") for text in texts]  # One may hold half an emoji.
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = map(pa.py_buffer, (offsets, b"".join(encoded)))
    return pa.LargeStringArray.from_buffers(len(encoded), *buffers)


def from_codes(codes: NDArray[Any], texts: Sequence[str]) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(from_numpy(codes), from_texts(texts))
