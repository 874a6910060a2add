"""CSV as people save it: any usual separator, a title above the header, empty rows."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from servesim.errors import InputError
from servesim.files.streams import check_size, open_bytes, open_for_arrow, open_text

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**16
_HEAD_ROWS = 40
_BLOCK_BYTES = 2**23  # Also the longest row.


def column_key(name: str) -> str:
    """What is left of a column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


@dataclass(frozen=True)
class CsvFile:
    path: Path
    separator: str
    names: list[str]
    header_line: int

    @classmethod
    def find(cls, path: Path, expected: Collection[str]) -> "CsvFile":
        """The header is the first row with the most expected names, or else the most words."""
        with open_text(path) as text:
            head = text.read(_HEAD_CHARACTERS).split("\n")
        keys = {column_key(name) for name in expected}

        def score(file: CsvFile) -> tuple[int, int]:
            names = [column_key(name) for name in file.names]
            return len(keys.intersection(names)), sum(name[:1].isalpha() for name in names)

        candidates = []
        for separator in _SEPARATORS:
            reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
            for row in islice(reader, _HEAD_ROWS):
                names = [name.strip() for name in row]
                candidates.append(cls(path, separator, names, reader.line_num))
        if not any(any(file.names) for file in candidates):
            raise InputError(f"{path} is empty.")
        return max(sorted(candidates, key=lambda file: file.header_line), key=score)

    def read(self) -> pa.Table:
        """Every cell as text, without the empty rows."""
        if next(self._rows(), None) is None:
            raise InputError(f"{self.path} has no rows below its header.")
        lines, quoted = self._survey()
        try:
            batches = [_without_empty_rows(batch) for batch in self._parse().to_batches()]
        except pa.ArrowInvalid as error:
            self._check_rows()
            reason = str(error).splitlines()[0][:120]
            raise InputError(f"Cannot read {self.path} as CSV: {reason}.") from None
        if quoted and lines > sum(map(len, batches)):
            self._check_rows()  # A quote left open would swallow the rows below it.
        return pa.Table.from_batches(batches).rename_columns(self.names)

    def line_of(self, row: int) -> int:
        """Found by reading again, since only an error needs it and a cell may span lines."""
        return next(islice(self._rows(), row, None))[0]

    def _parse(self) -> pa.Table:
        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            return "skip" if self._is_filler(row.text.split(self.separator)) else "error"

        places = [str(place) for place in range(len(self.names))]
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=self.header_line,
            column_names=places,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string()))
        with open_for_arrow(self.path) as stream:
            return pyarrow.csv.read_csv(stream, reading, parsing, as_text)

    def _rows(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The rows that `read` keeps, each with the line on which it starts."""
        csv.field_size_limit(2**31 - 1)
        line = self.header_line + 1
        with open_text(self.path) as text:
            body = islice(text, self.header_line, None)
            reader = csv.reader(body, delimiter=self.separator, strict=strict)
            try:
                for cells in reader:
                    if not self._is_filler(cells):
                        yield line, cells
                    line = self.header_line + reader.line_num + 1
            except csv.Error:
                raise InputError(
                    f"{self.path}, line {line} has a stray quote. Remove it."
                ) from None

    def _is_filler(self, cells: Sequence[str]) -> bool:
        """An empty row, a comment, or the fence of a table pasted from Markdown."""
        text = "".join(cells).strip()
        return not text or (len(cells) != len(self.names) and text.startswith(("#", "```")))

    def _survey(self) -> tuple[int, bool]:
        """Lines below the header, and whether there are quotes. Too long a file fails at once."""
        lines, size_bytes, quoted, block = -self.header_line, 0, False, b""
        with open_bytes(self.path) as stream:
            for block in iter(lambda: stream.read(2**18), b""):
                lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                size_bytes += len(block)
                quoted = quoted or b'"' in block
                check_size(self.path, lines, size_bytes)
        return lines + (not block.endswith(b"\n")), quoted

    def _check_rows(self) -> None:
        for line, cells in self._rows(strict=True):
            if len(cells) != len(self.names):
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} cells, but the header on line "
                    f"{self.header_line} has {len(self.names)}. Check its separators and quotes."
                )


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    empty = np.ones(batch.num_rows, bool)
    for column in batch.columns:
        empty &= np.from_dlpack(pc.binary_length(pc.utf8_trim_whitespace(column))) == 0
        if not empty.any():
            return batch
    return batch.filter(~empty)
