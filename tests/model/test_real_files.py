"""Real configs and timings that are not ours to ship."""

import csv
from pathlib import Path

import pandas as pd
import pytest

from servesim import InputError, Server, Traffic, simulate
from servesim.cost.stage import Stage
from servesim.hardware.gpu import load_gpu
from servesim.kernels.library import Library
from servesim.kernels.roofline import LAUNCH_S
from servesim.model.load import bundled_models, load_model
from servesim.model.shard import Shard
from servesim.ops import Collective, Norm, Quant

CONFIGS = "aisimulate_core/model_configs"
LOAD = Traffic(input_len="3000", output_len="8", num_requests=3)
# 32 GPUs split no model's heads, so the largest get pipeline stages.
LAYOUTS = [
    {"tp": 8, "ep": 8},
    {"tp": 8},
    {"tp": 4, "pp": 2},
    {"tp": 8, "pp": 2},
    {"tp": 8, "pp": 4},
]


@pytest.fixture(scope="module")
def configs(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(CONFIGS)])
    paths = (
        path for path in (folder / CONFIGS).glob("*_config.json") if "hf_quant" not in path.name
    )
    return {path.name.removesuffix("_config.json").replace("--", "/"): str(path) for path in paths}


def completes(model, layout):
    try:
        return simulate(Server(model=model, gpu="b300", **layout), LOAD).metrics["completed"] == 3
    except InputError:
        return False


def test_every_config_of_the_wheel_completes(configs):
    assert len(configs) == 95
    failed = [
        name for name, path in configs.items() if not any(completes(path, each) for each in LAYOUTS)
    ]
    assert failed == []


def test_bundled_specs_are_the_checkpoints_that_they_stand_for(configs):
    def sizes(model):
        shard = Shard(model.hidden, model.quant)
        blocks = [(b.count, b.weight_bytes(shard), b.kv_bytes(shard)) for b in model.blocks]
        return model.quant, model.kv, model.context, model.mtp, model.text_parameters, blocks

    claimed = {hub_id: model for model in bundled_models().values() for hub_id in model.hub_ids}
    known = claimed.keys() & configs.keys()
    assert len(known) > 30
    for hub_id in known:
        assert sizes(load_model(configs[hub_id])) == sizes(claimed[hub_id]), hub_id


@pytest.mark.parametrize(
    ("name", "quant", "table", "rows", "kinds"),
    [
        (
            "glm-5",
            Quant.BF16,
            "sparse_attention/vllm/0.24.0/dsa",
            "architecture == 'GlmMoeDsaForCausalLM' and not op_name.str.contains('skip')",
            lambda block: block.type in ("mla", "indexer"),
        ),
        (
            "deepseek-v4-flash",
            Quant.FP8_BLOCK,
            "sparse_attention/vllm/0.24.0/dsv4_csa",
            "model.str.contains('Flash')",
            lambda block: block.type == "compressed" and block.top_k,
        ),
        (
            "minimax-m3",
            Quant.BF16,
            "msa/vllm/0.24.0/msa",
            "step >= 0",
            lambda b: b.type == "block_sparse",
        ),
    ],
)
@pytest.mark.parametrize("phase", ["context", "generation"])
def test_a_blocks_ops_add_up_to_the_module_that_was_timed(
    wheel, name, quant, table, rows, kinds, phase
):
    """The converter takes out the very projections that the block puts back."""
    with wheel.open(
        f"aisimulate_core/systems/data/h200_sxm/{table}_{phase}_module_perf.parquet"
    ) as file:
        timed = pd.read_parquet(file).query(rows)
    gemm = "bfloat16" if quant == Quant.BF16 else quant.value
    timed = timed.query(f"num_heads == 16 and kv_cache_dtype == 'fp8' and gemm_type == '{gemm}'")
    timed = timed.query("step == 0 and isl > 2048" if phase == "context" else "isl + step >= 1024")
    model, library = load_model(name), Library(load_gpu("h200"), "vllm", cap=float("inf"))
    shard, blocks = Shard(model.hidden, quant, Quant.FP8, tp=4), [*filter(kinds, model.blocks)]

    def seconds(row):
        parts = []
        for block in blocks:
            parts += block.ops(row.batch_size * row.isl, shard)
            if phase == "context":
                parts += block.prefill_ops(row.batch_size, row.isl, shard)
            else:
                length = min(1 + row.step, block.attention_window.tokens or 1 + row.step)
                parts += block.decode_ops(row.batch_size, length, 1, shard)
        times = [library(op).seconds for op in parts if not isinstance(op, Norm | Collective)]
        return sum(max(time - LAUNCH_S, time / 2) for time in times) + LAUNCH_S * len(blocks)

    ratios = pd.Series([1e3 * seconds(row) / row.latency for row in timed.itertuples()])
    assert len(ratios) > 5
    assert (ratios - 1).abs().median() < 0.08


def test_no_recorded_run_is_refused_for_its_model_or_format(shared):
    for suite in ("field", "startup"):
        folder = shared / "validation" / suite
        with (folder / "cases.csv").open() as file:
            named = {(row["model"], row.get("quant")) for row in csv.DictReader(file)}
        for name, quant in named | {(str(path), None) for path in folder.glob("configs/*.json")}:
            model = load_model(str(folder / name) if Path(name).suffix == ".json" else name)
            assert Stage(model, Shard(model.hidden, Quant(quant or model.quant))).weight_bytes > 0
