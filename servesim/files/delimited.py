"""CSV as people save it: any usual separator, a title above the header, empty rows."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from servesim.errors import InputError
from servesim.files.arrow import from_numpy, to_numpy
from servesim.files.columns import column_key, matches
from servesim.files.streams import open_text, read_start

_HEAD_ROWS = 40
_MAX_ROW_BYTES = 2**23


@dataclass(frozen=True)
class CsvFile:
    path: Path
    separator: str
    names: list[str]
    header_line: int

    @classmethod
    def find(cls, path: Path, expected: Collection[str]) -> "CsvFile":
        """The header is the first row with the most expected names, or else the most words."""
        head, keys = read_start(path).split("\n"), set(map(column_key, expected))
        csv.field_size_limit(_MAX_ROW_BYTES)

        def score(file: CsvFile) -> tuple[int, int, int]:
            names = [column_key(name) for name in file.names]
            words = sum(name[:1].isalpha() for name in names)
            return len(keys.intersection(names)), words, -file.header_line

        candidates = [
            cls(path, separator, [name.strip() for name in row], reader.line_num)
            for separator in ",;\t|"
            for reader in [csv.reader(head, delimiter=separator, skipinitialspace=True)]
            for row in islice(reader, _HEAD_ROWS)
            if "".join(row).strip()
        ]
        if not candidates:
            raise InputError(f"{path} is empty.")
        return max(candidates, key=score)

    def read(self) -> pa.Table:
        """Every cell as text, without the empty rows."""
        # Arrow gets its own copy: its read-ahead thread aborts at exit if it holds a Python file.
        body, quoted = pa.BufferOutputStream(), False
        places = [str(place) for place in range(len(self.names))]
        reading = ReadOptions(use_threads=False, block_size=_MAX_ROW_BYTES, column_names=places)
        parsing = ParseOptions(delimiter=self.separator, newlines_in_values=True)
        parsing.invalid_row_handler = lambda row: "skip" if _is_filler(row.text) else "error"
        as_text = ConvertOptions(column_types=dict.fromkeys(places, pa.string()))
        with open_text(self.path, skip_lines=self.header_line) as text:
            for block in chain(iter(lambda: text.read(2**18), ""), "\n"):
                body.write(block.encode())
                quoted = quoted or '"' in block
            try:
                cells = read_csv(body.getvalue(), reading, parsing, as_text)
            except pa.ArrowInvalid as error:
                all(self._lines(strict=True))  # It names the line, which Arrow does not.
                raise InputError(f"Cannot read {self.path} as CSV: {error!s:.120}.") from None
        if quoted and any(matches(column, "\n").any() for column in cells):
            all(self._lines(strict=True))  # A quote left open would swallow the rows below it.
        empty = np.ones(len(cells), bool)
        for column in cells:
            if empty.any():
                empty &= to_numpy(pc.binary_length(pc.utf8_trim_whitespace(column))) == 0
        rows = cells.filter(from_numpy(~empty)) if empty.any() else cells
        return rows.rename_columns(self.names)

    def locate(self, row: int) -> str:
        return f"line {next(islice(self._lines(), row, None))}"

    def _lines(self, strict: bool = False) -> Iterator[int]:
        """Where each row starts, or else the first fault. Only errors need this second reading."""
        line = first = self.header_line + 1
        with open_text(self.path, skip_lines=self.header_line) as text:
            reader = csv.reader(text, delimiter=self.separator, strict=strict)
            try:
                for cells in reader:
                    if len(cells) == len(self.names) and "".join(cells).strip():
                        yield line
                    elif not _is_filler("".join(cells)):
                        raise InputError(
                            f"{self.path}, line {line}: {len(cells)} cells, but the header on line "
                            f"{first - 1} has {len(self.names)}. Check its separators and quotes."
                        )
                    line = first + reader.line_num
            except csv.Error:
                problem = f"has a stray quote, or a cell of over {_MAX_ROW_BYTES >> 20} MiB"
                raise InputError(f"{self.path}, line {line} {problem}. Remove it.") from None


def _is_filler(text: str) -> bool:
    """An empty row, a comment, or the fence of a table pasted from Markdown."""
    return bool(re.match(r"[\s,;|\"]*($|#|```)", text))
