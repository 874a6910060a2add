import pytest

from servesim import Server
from servesim.deployment.spec import resolve
from servesim.model.load import load_model

ENGINES = [("vllm", "0.36.0"), ("vllm", "0.19.0"), ("sglang", None)]
ORIGINAL = {"original_max_position_embeddings": 8192}


@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
@pytest.mark.parametrize(
    ("model_type", "scaling", "limits"),
    [
        ("llama", {"rope_type": "default"}, (10_000, 10_000, 10_000)),
        ("llama", {"type": "linear", "factor": 4}, (40_000, 40_000, 40_000)),
        ("llama", {"rope_type": "dynamic", "factor": 2.0}, (20_000, 20_000, 20_000)),
        ("gemma3_text", {"rope_type": "linear", "factor": 8}, (10_000, 10_000, 80_000)),
        ("qwen3", {"rope_type": "yarn", "factor": 4} | ORIGINAL, (10_000, 32_768, 10_000)),
        ("qwen3", {"rope_type": "yarn", "factor": 4}, (10_000, 40_000, 40_000)),
        ("llama", {"rope_type": "llama3", "factor": 8} | ORIGINAL, (10_000, 10_000, 10_000)),
        ("phi3", {"type": "longrope"} | ORIGINAL, (8192, 8192, 10_000)),
    ],
)
def test_each_engine_has_its_rule_for_the_context(load, tmp_path, key, model_type, scaling, limits):
    load(model_type=model_type, max_position_embeddings=10_000, **{key: scaling})
    for (engine, version), limit in zip(ENGINES, limits, strict=True):
        server = Server(model=str(tmp_path), gpu="h100", engine=engine, engine_version=version)
        (pool,) = resolve(server).pools
        pool.check()
        assert pool.max_model_len == limit


def test_model_max_length_replaces_the_positions(load):
    assert load(model_max_length=2000).context == 2000


@pytest.mark.parametrize(
    ("changes", "tables"),
    [
        ({}, [(131_072, 128)]),
        ({"partial_rotary_factor": 0.25}, [(131_072, 32)]),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4} | ORIGINAL}, [(32_768, 128)]),
        ({"rope_parameters": {"mrope_section": [16, 24, 24]}}, [(4 * 131_072, 128)]),
        ({"model_type": "deepseek_v3"}, [(131_072, 64)]),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "M*"}, []),
        (
            {"model_type": "gemma3_text", "rope_scaling": {"rope_type": "linear", "factor": 8}},
            [(131_072, 256), (8 * 131_072, 256)],
        ),
    ],
)
def test_there_is_a_table_for_each_distinct_rotation(load, changes, tables):
    assert [(table.positions, table.width) for table in load(**changes).rotary_tables] == tables


def test_a_spec_without_tables_gets_one_as_long_as_its_context():
    (table,) = load_model("llama-4-maverick").rotary_tables
    assert table.size_bytes == 1_048_576 * 128 * 2
