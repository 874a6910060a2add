import json

import numpy as np
import pytest

from servesim.options.traffic import Traffic
from servesim.workload.load import build_trace


@pytest.fixture
def read(tmp_path):
    """Save text, or records as JSON Lines, and read that as a trace."""

    def read(content, name="trace.csv", **flags):
        if not isinstance(content, str):
            content, name = "".join(json.dumps(row) + "\n" for row in content), "trace.jsonl"
        (tmp_path / name).write_text(content, encoding="utf-8")
        return build_trace(Traffic(trace=tmp_path / name, **flags))

    return read


@pytest.fixture(scope="session")
def plain():
    """A workload as lists and dictionaries, which compare by value."""

    def plain(value):
        if hasattr(value, "__dataclass_fields__"):
            return {name: plain(field) for name, field in vars(value).items()}
        return value.tolist() if isinstance(value, np.ndarray) else value

    return plain
