import pandas as pd
import pytest

from servesim.deployment.command import read_command
from servesim.deployment.deployment import Deployment
from servesim.deployment.launch import launch_script
from servesim.deployment.spec import resolve
from servesim.deployment.spellings import with_ep_sizes
from servesim.engine import Batch
from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.kernels.cleaning import RowFaults
from servesim.kernels.importers.aiconfigurator import convert
from servesim.kernels.library import Library
from servesim.model.expert_parallel import ExpertParallel
from servesim.ops import DeepEpLowLatency, DeepEpNormal, Phase
from servesim.options.server import Server
from servesim.options.step import Step
from servesim.results.explanation import explain


def wide(ep, **options):
    options = {"gpu": "h200", "engine": "sglang", "attention_dp": ep} | options
    return Server(model="deepseek-r1", ep=ep, **options)


def decodes(ep, batch=128, **options):
    shares = ep if options.get("engine", "sglang") == "sglang" else 1
    step = Step(decodes=batch * ep, context_len=1000)
    return explain(wide(ep, max_num_seqs=256 * shares, **options), step)


def ms_of(result, kind):
    return result.ops.query("kind == @kind")["ms"].sum()


@pytest.mark.parametrize("engine", ["sglang", "vllm", "trtllm"])
def test_expert_time_falls_as_ep_grows(engine):
    results = (decodes(ep, 64, engine=engine, enable_eplb=True) for ep in (8, 16, 48, 72))
    times = [ms_of(result, "moe") for result in results]
    assert times == sorted(times, reverse=True)
    assert times[-1] < times[0] / 3


@pytest.mark.parametrize("ep", [48, 72, 96])
def test_a_balancer_adds_the_slots_that_ep_needs(ep):
    assert decodes(ep, enable_eplb=True).pool.resolved()["redundant_experts"] == 32
    with pytest.raises(InputError, match="--redundant-experts 32"):
        decodes(ep)


def test_each_redundant_slot_costs_an_expert_in_every_layer():
    plain, more = (decodes(32, redundant_experts=n).memory.weights for n in (0, 32))
    assert more - plain == pytest.approx(58 * 3 * 7168 * 2048, rel=1e-3)


def test_balance_is_near_the_published_figures():
    assert 1 / ExpertParallel().busiest_load(256, 32) == pytest.approx(0.39, abs=0.05)
    assert 0.8 < 1 / ExpertParallel(None, True, 32).busiest_load(288, 32) < 0.95


@pytest.mark.parametrize(("gpu", "engine"), [("h200", "sglang"), ("gb200", "trtllm")])
def test_a_balancer_shortens_the_step(gpu, engine):
    plain, balanced = (decodes(32, gpu=gpu, engine=engine, enable_eplb=on) for on in (None, True))
    assert balanced.step_ms < 0.95 * plain.step_ms


def test_overlap_pays_at_large_batches_and_loses_at_small_ones():
    def gain(batch):
        plain, split = (decodes(72, batch, enable_eplb=True, batch_overlap=o) for o in (None, True))
        assert split.ops["ms"].sum() == pytest.approx(split.step_ms)
        assert ms_of(split, "host") < 0.05 * split.step_ms
        return plain.step_ms / split.step_ms

    assert gain(256) > 1.2
    assert gain(32) < 0.95


def test_vllm_splits_only_from_32_decodes():
    options = {"engine": "vllm", "all2all_backend": "deepep_low_latency"}
    for batch, same in ((16, True), (32, False)):
        plain, split = (decodes(16, batch, batch_overlap=on, **options) for on in (None, True))
        assert (plain.step_ms == split.step_ms) is same


def test_the_line_of_overlapped_decodes_holds_for_as_long_as_it_says():
    cost = Deployment(wide(32, batch_overlap=True)).pools[0].cost
    for context in (100, 1500, 9000):
        ps, growth, steps = cost.decode_line([Batch(64, 64 * context, [], [])] * 32)
        later = [Batch(64, 64 * (context + steps - 1), [], [])] * 32
        assert cost.decode_line(later)[0] == ps + growth * (steps - 1)


def test_deepep_changes_its_kernels_between_prompts_and_decodes():
    prompts = explain(wide(16), Step(prompt_len=512, prompts=16))
    assert "deepep_normal" in {*prompts.ops["op"]} - {*decodes(16).ops["op"]}
    assert "deepep_low_latency" in {*decodes(16).ops["op"]} - {*prompts.ops["op"]}


def test_sglang_runs_no_all_to_all_unless_it_has_a_back_end():
    def collectives(**options):
        ops = explain(wide(8, attention_dp=1, tp=8, **options)).ops
        return {*ops.query("layer == 'moe' and kind == 'collective'")["op"]}

    assert collectives() == {"all_reduce"}
    assert collectives(all2all_backend="deepep") == {"deepep_low_latency"}


def test_dense_layers_split_over_dp_ranks_trade_memory_for_collectives():
    kept, split = decodes(16), decodes(16, dp_dense_layers=False, dp_lm_head=False)
    whole_bytes = 3 * 3 * 7168 * 18432 + 2 * 7168 * 129280
    saved = kept.memory.weights - split.memory.weights
    assert saved == pytest.approx(whole_bytes * 15 / 16, rel=1e-3)
    assert {*split.ops.query("op == 'all_gather'")["layer"]} == {"mlp", "head"}
    assert kept.ops.query("op == 'all_gather'").empty


@pytest.mark.parametrize(
    ("ranks", "dispatch_us", "combine_us"), [(16, 118, 195), (64, 173, 314), (128, 192, 369)]
)
@pytest.mark.parametrize("gpu", ["h800", "h200"])
def test_low_latency_transfers_match_deepeps_own_figures(gpu, ranks, dispatch_us, combine_us):
    timer = Library(load_gpu(gpu))
    for phase, width, expected in (
        (Phase.DISPATCH, 1, dispatch_us),
        (Phase.COMBINE, 2, combine_us),
    ):
        op = DeepEpLowLatency(128 * 7168 * width, ranks, 8, phase)
        assert timer(op).seconds * 1e6 == pytest.approx(expected, rel=0.2)


def test_deepep_rows_are_converted_from_microseconds_and_nodes():
    row = {"framework": "SGLang", "version": "1", "device": "H100", "kernel_source": "deepep"}
    row |= {"op_name": "normal", "node_num": 2, "hidden_size": 100, "num_token": 4, "num_topk": 8}
    row |= {"dispatch_transmit_us": 30, "dispatch_notify_us": 10}
    row |= {"combine_transmit_us": 50, "combine_notify_us": 20}
    source = pd.DataFrame([row | {"dispatch_sms": sms} for sms in (4, 20)])
    gpu = load_gpu("h100")
    tables = convert(source, gpu, Library(gpu), "test", RowFaults())
    assert {op: t.rows["seconds"].item() for t in tables for op in t.ops()} == {
        DeepEpNormal(400, 16, 8, Phase.DISPATCH): 40e-6,
        DeepEpNormal(800, 16, 8, Phase.COMBINE): 70e-6,
    }


@pytest.mark.parametrize(
    ("ep", "options", "message"),
    [
        (1, {"tp": 8, "enable_eplb": True}, "without --ep"),
        (8, {"tp": 2, "all2all_backend": "deepep"}, "unless --ep spans"),
        (16, {"all2all_backend": "deepep_low_latency"}, "deepep"),
        (16, {"all2all_backend": "none", "batch_overlap": True}, "without an all-to-all"),
        (16, {"all2all_backend": "flashinfer_nvlink_one_sided"}, "needs NVLink"),
        (16, {"redundant_experts": 8}, "cannot be split 16 ways"),
        (16, {"engine": "trtllm", "batch_overlap": True}, "does not apply to this engine"),
        (16, {"engine": "vllm", "redundant_experts": 16}, "no --enable-eplb"),
        (16, {"engine": "vllm", "dp_lm_head": False}, "--engine sglang"),
        (16, {"engine": "vllm", "all2all_backend": "deepep_v2", "batch_overlap": True}, "has no"),
    ],
)
def test_what_cannot_apply_is_refused(ep, options, message):
    with pytest.raises(InputError, match=message):
        Deployment(wide(ep, **options))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"engine": "sglang", "batch_overlap": True},
            "--moe-a2a-backend deepep --enable-eplb --ep-num-redundant-experts 32 "
            "--enable-two-batch-overlap --moe-dense-tp-size 1 --enable-dp-lm-head",
        ),
        (
            {"engine": "vllm", "batch_overlap": True},
            "--all2all-backend deepep_low_latency --enable-eplb "
            """--eplb-config '{"num_redundant_experts": 32}' --enable-dbo""",
        ),
        ({"engine": "vllm", "prefill_replicas": 1}, "--all2all-backend deepep_high_throughput"),
        ({"engine": "trtllm", "gpu": "gb200"}, "TRTLLM_FORCE_COMM_METHOD=NVLINK_ONE_SIDED"),
        ({"engine": "trtllm"}, "288"),
    ],
)
def test_the_launch_script_names_each_choice(options, words):
    script = launch_script(resolve(wide(48, enable_eplb=True, **options)))
    assert words in " ".join(script.replace("\\\n", "").split())


def commanded(command, gpu="h200"):
    values, unmodelled, _ = read_command(command, {"model": "deepseek-r1", "gpu": gpu})
    return values, unmodelled


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("vllm serve m -dp 16 -ep", {"all2all_backend": "allgather_reducescatter"}),
        (
            "vllm serve m -dp 48 -ep --all2all-backend deepep_low_latency --enable-dbo "
            """--enable-eplb --eplb-config '{"num_redundant_experts": 32}'""",
            {"batch_overlap": True, "enable_eplb": True, "redundant_experts": 32},
        ),
        (
            "sglang serve m --tp 16 --ep 16 --attn-dp-size 16",
            {"all2all_backend": "none", "dp_lm_head": False, "dp_dense_layers": False},
        ),
        (
            "sglang serve m --tp 8 --moe-a2a-backend deepep --enable-two-batch-overlap",
            {"all2all_backend": "deepep", "batch_overlap": True, "dp_lm_head": None},
        ),
        ("vllm serve m -tp 2 -pcp 4", {"tp": 8, "pcp": 4}),
        ("sglang serve m --tp 8 --dcp-size 8", {"tp": 8, "dcp": 8}),
        ("sglang serve m --tp 8 --pp 2 --enable-dynamic-chunking", {"dynamic_chunking": True}),
    ],
)
def test_a_command_has_its_engines_own_defaults(command, expected):
    values, unmodelled = commanded(command)
    assert ({name: values.get(name) for name in expected}, unmodelled) == (expected, ())


@pytest.mark.parametrize("engine", ["sglang", "vllm", "trtllm"])
def test_a_launch_script_reads_back_as_the_same_experts(engine, tmp_path):
    options = {"enable_eplb": True, "redundant_experts": 32, "engine": engine}
    spec = resolve(wide(48, **options, prefill_attention_dp=None if engine == "trtllm" else 16))
    (script := tmp_path / "start.sh").write_text(launch_script(spec))
    read = resolve(Server(**with_ep_sizes(commanded(script)[0])))
    assert [pool.experts.plan for pool in read.pools] == [pool.experts.plan for pool in spec.pools]
