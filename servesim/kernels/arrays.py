"""A kernel table's timed rows as bare arrays, which slice far faster than a frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servesim.ops import Op


@dataclass(frozen=True, eq=False)
class TableArrays:
    """The op's fields, `engine`, `kernel` and `seconds`. Failures are left out."""

    gpu: str
    op: type[Op]
    columns: dict[str, NDArray[Any]]
    """A column of text holds places in its list of `texts`."""
    texts: dict[str, list[str]]

    def __len__(self) -> int:
        return len(self.columns["seconds"])

    def cells(self, name: str, rows: slice | NDArray[np.int64]) -> NDArray[Any]:
        values = self.columns[name][rows]
        return np.array(self.texts[name], object)[values] if name in self.texts else values

    def where(self, name: str, test: Callable[[str], bool]) -> "TableArrays":
        """The rows whose text in a column passes `test`."""
        passes = np.array([test(text) for text in self.texts[name]], bool)
        if passes.all():
            return self
        kept = passes[self.columns[name]]
        return replace(self, columns={name: values[kept] for name, values in self.columns.items()})
