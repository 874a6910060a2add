import json
from zipfile import ZipFile

import pytest

from servesim.model.load import load_model

LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}


@pytest.fixture
def load(tmp_path):
    """Reads Llama-3.1-8B's config with some keys changed."""

    def load(**changes):
        (tmp_path / "config.json").write_text(json.dumps(LLAMA | changes))
        return load_model(str(tmp_path))

    return load


@pytest.fixture(scope="session")
def wheel(request):
    path = request.config.getoption("--wheel")
    if path is None:
        pytest.skip("needs --wheel FILE")
    with ZipFile(path) as archive:
        yield archive
