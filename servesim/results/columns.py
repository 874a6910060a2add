"""A result's tables as plain columns. pandas loads slowly, so frames are made on request."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray]


def frame_of(columns: Mapping[str, Any]) -> "pd.DataFrame":
    """From numpy's arrays or Arrow's."""
    import pandas as pd

    cells = {
        name: values if isinstance(values, np.ndarray) else values.to_pandas()
        for name, values in columns.items()
    }
    return pd.DataFrame(cells, copy=False)


def rows_of(columns: Columns) -> list[dict[str, Any]]:
    """With plain Python values."""
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def selected(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}
