import pytest
from typer.testing import CliRunner

from servesim.cli.main import app
from servesim.kernels.importers.files import read_timings


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Save text under a name, and give its path."""
    folder = tmp_path_factory.mktemp("files")

    def save(text, name="timings.txt"):
        (folder / name).write_text(text, encoding="utf-8", newline="")
        return folder / name

    return save


@pytest.fixture(scope="module")
def read(saved):
    """Import text, and check that each row is accounted for."""

    def read_text(text, gpu=None, name="timings.txt"):
        imported = read_timings(saved(text, name), gpu)
        assert imported.rows == imported.kept + imported.ledger.dropped.total()
        return imported

    return read_text


@pytest.fixture(scope="session")
def run():
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
