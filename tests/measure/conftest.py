import pytest
import yaml

ATTENTION = {"type": "gqa", "count": 2, "heads": 4, "kv_heads": 2, "head_dim": 32}
FEEDS = {
    "dense": {"type": "mlp", "count": 2, "width": 128},
    "moe": {"type": "moe", "count": 2, "experts": 4, "top_k": 2, "width": 64},
}


@pytest.fixture(autouse=True)
def _own_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("FLASHINFER_WORKSPACE_BASE", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def small_model(tmp_path):
    def write(name):
        sizes = {"layers": 2, "hidden": 128, "vocabulary": 256, "context": 64}
        spec = {"name": name, "quant": "bf16", "blocks": [ATTENTION, FEEDS[name]]} | sizes
        path = tmp_path / f"{name}.yaml"
        path.write_text(yaml.safe_dump(spec))
        return str(path)

    return write
