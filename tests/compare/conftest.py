import pytest
from typer.testing import CliRunner

from servesim import Demand, Search, compare
from servesim.cli.main import app


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    """Where searches keep their finished tasks."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session")
def ask():
    """A small search, in this process. Keywords go to the options that have them."""

    def ask(**changes):
        values = {"model": "qwen3-8b", "gpu": "h100", "gpus": 2, "pp": 1, "ttft_ms": 800}
        values |= {"tpot_ms": 40, "max_num_batched_tokens": 4096, "max_num_seqs": 32}
        values |= {"input_len": "2000", "output_len": "20", "num_requests": 200}
        values |= {"workers": 1, "sweep": False} | changes
        search, traffic = (
            group(**{k: values.pop(k) for k in group.__dataclass_fields__ if k in values})
            for group in (Search, Demand)
        )
        return compare(search, traffic, **values)

    return ask


@pytest.fixture(scope="session")
def cli():
    def cli(words, status=0):
        words = words.split() if isinstance(words, str) else [*map(str, words)]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return cli
