"""JSON and JSON Lines files."""

import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

from servesim.errors import InputError
from servesim.files.streams import check_file, max_line_bytes, open_text


def json_records(
    path: Path, numbers_as_text: bool = False
) -> Generator[tuple[int, dict[str, Any]]]:
    """Each object with its line, whether one to a line, spread over lines or in one array.

    The objects of an array all get its first line. As text, numbers keep every digit.
    """
    number = str if numbers_as_text else None
    decoder = json.JSONDecoder(parse_int=number, parse_float=number, parse_constant=number)
    first = True
    with open_text(path) as file:
        for line, text in enumerate(file, 1):
            whole = text.rstrip().removesuffix(",")
            if not whole or whole.startswith(("//", "#", "```")):
                continue
            if first and whole[0] + whole[-1] not in ("{}", "[]"):  # One value on many lines.
                check_file(path, max_line_bytes(path))
                whole = text + file.read().rstrip("`\n")
            first = False
            try:
                value = decoder.decode(whole)
            except (ValueError, RecursionError) as error:
                where = f"{path}, line {line + getattr(error, 'lineno', 1) - 1}"
                reason = getattr(error, "msg", "too long or too deeply nested")
                raise InputError(f"{where} is not valid JSON: {reason}.") from None
            for record in value if isinstance(value, list) else (value,):
                if not isinstance(record, dict):
                    raise InputError(f"{path}, line {line}: expected a JSON object, in braces.")
                yield line, record
