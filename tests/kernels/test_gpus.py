"""GPU specs, and the timings of a GPU that has no tables."""

from itertools import product

import pytest

from servesim import InputError, Server, Traffic, simulate
from servesim.cost.constants import resolve as resolve_constants
from servesim.deployment.deployment import Deployment
from servesim.deployment.launch import launch_script
from servesim.deployment.spec import resolve
from servesim.files.bundled import GPU_SPECS, KERNEL_TABLES
from servesim.hardware.gpu import bundled_gpus, gpu_of_device, load_gpu
from servesim.kernels.library import Library
from servesim.kernels.roofline import roofline
from servesim.kernels.timing import Source
from servesim.ops import AllGather, AllReduce, AllToAll, Gemm, Quant, Send

GPUS = {name: gpu for name, gpu in bundled_gpus().items() if not gpu.is_cpu}
PLAIN = "name: mine\nmemory_gib: 80\nmemory_gb_s: 3000\ntflops: {bf16: 900}\n"


@pytest.fixture
def spec_of(tmp_path):
    def load(text):
        (tmp_path / "gpu.yaml").write_text(text)
        return load_gpu(str(tmp_path / "gpu.yaml"))

    return load


def bus_gb_s(name, ranks, op=AllReduce):
    """As nccl-tests reports it, at 1 GiB."""
    passes = 2 if op is AllReduce else 1
    seconds = Library(load_gpu(name), "vllm")(op(2**30, ranks)).seconds
    return 2**30 * passes * (ranks - 1) / ranks / seconds / 1e9


@pytest.mark.parametrize("name", GPUS)
def test_a_bundled_spec_is_complete_and_serves(name):
    gpu = GPUS[name]
    assert gpu.name == name
    assert {"vendor", "family", "topology", "gpus_per_node", "power_w"} <= gpu.model_fields_set
    assert {gpu_of_device(device) for device in gpu.devices} == {gpu}
    if name != "dgx-spark":
        assert 0 <= gpu.driver_memory_mib / 1024 - gpu.memory_gib <= 1.05
    traffic = Traffic(input_len="64", output_len="4", num_requests=2)
    run = simulate(Server(model="qwen3-0.6b", gpu=name, tp=2), traffic)
    assert run.metrics["completed"] == 2
    assert (run.breakdown.by_source["estimated"] > 0.999) != (KERNEL_TABLES / name).is_dir()


@pytest.mark.parametrize(
    ("keys", "usual"),
    [
        ("sm: 90\nlink_gb_s: 450", ("nvidia", "hopper", "switch", 8, 8)),
        ("sm: 89\nlink_gb_s: 32", ("nvidia", "ampere", "pcie", 8, 8)),
        ("sm: 100\nlink_gb_s: 900\nlink_domain: 72", ("nvidia", "blackwell", "switch", 72, 4)),
        ("sm: 121\ntopology: none", ("nvidia", "geforce", "none", 1, 1)),
        ("sm: 90\nlink_gb_s: 300\ntopology: bridge", ("nvidia", "hopper", "bridge", 2, 8)),
        ("vendor: AMD\nlink_gb_s: 448", ("amd", "amd", "mesh", 8, 8)),
    ],
)
def test_what_a_spec_leaves_out_follows_from_the_rest(spec_of, keys, usual):
    gpu = spec_of(PLAIN + keys)
    assert (gpu.vendor, gpu.family, gpu.topology, gpu.link_domain, gpu.gpus_per_node) == usual


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("vendor: amd\nsm: 94\nlink_gb_s: 448", "Leave it out for AMD"),
        ("link_gb_s: 448", "sm is required"),
        ("sm: ninety\nlink_gb_s: 448", "sm is 'ninety'"),
        ("sm: 90", "link_gb_s is required"),
        ("sm: 90\nfamily: amd\nlink_gb_s: 64", "family amd does not suit"),
        ("sm: 90\ntopology: none\nlink_gb_s: 64", "has no link"),
        ("sm: 90\ntopology: bridge\nlink_gb_s: 300\nlink_domain: 16", "within a node"),
        ("sm: 90\nlink_gb_s: 64\nassumed: [netwrk]", "'netwrk', which is not a key"),
        ("sm: 90\nlink_gb_s: 64\npower_w: {limit: 70, idle: 60, loaded: 90}", "at most limit"),
    ],
)
def test_a_spec_that_contradicts_itself_is_refused(spec_of, keys, message):
    with pytest.raises(InputError, match=message):
        spec_of(PLAIN + keys)


def test_a_copy_of_a_spec_with_only_the_required_keys_keeps_its_tables(spec_of):
    keys = ("name", "sm", "memory_gib", "memory_gb_s", "tflops", "link_gb_s")
    lines = (GPU_SPECS / "h100.yaml").read_text().splitlines(keepends=True)
    gpu = spec_of("".join(line for line in lines if line.partition(":")[0] in keys))
    assert Library(gpu)(Gemm(64, 4096, 4096, Quant.BF16)).source == Source.MEASURED


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("4090", "rtx-4090"),
        ("H100-SXM", "h100"),
        ("a100-80gb", "a100"),
        ("AMD Instinct MI300X", "mi300x"),
        ("gb10", "dgx-spark"),
        *((other, None) for other in ("a10", "h201", "l40", "mi300a", "b100", "rtx-4080", "a800")),
    ],
)
def test_only_another_spelling_of_the_same_gpu_is_suggested(typed, meant):
    with pytest.raises(InputError) as error:
        load_gpu(typed)
    assert str(error.value).partition("Did you mean ")[2] == (f"{meant}?" if meant else "")


@pytest.mark.parametrize(
    ("name", "best_tflops"),
    [("mi300x", 668), ("mi325x", 785), ("mi355x", 1565), ("h100-pcie", 500), ("rtx-4090", 179)],
)
def test_borrowed_gemms_reach_the_best_rate_that_was_measured(name, best_tflops):
    library = Library(load_gpu(name), "vllm")
    gemms = [Gemm(*sizes, Quant.BF16) for sizes in product((4096, 8192, 16384), repeat=3)]
    best = max(op.flops / library(op).seconds for op in gemms) / 1e12
    assert best == pytest.approx(best_tflops, rel=0.1)


@pytest.mark.parametrize(("ranks", "measured_gb_s"), [(2, 47.7), (8, 312.9)])
def test_a_mesh_gives_a_group_only_the_links_within_it(ranks, measured_gb_s):
    assert bus_gb_s("mi300x", ranks) == pytest.approx(measured_gb_s, rel=0.12)
    assert roofline(Send(64 * 10**9, ranks), load_gpu("mi300x")).network == pytest.approx(1)


@pytest.mark.parametrize("op", [AllReduce, AllGather, AllToAll])
def test_a_group_runs_at_the_rate_of_its_slowest_link(op):
    assert bus_gb_s("h100-nvl", 2, op) > 4 * bus_gb_s("h100-pcie", 2, op)
    assert bus_gb_s("h200-nvl", 4, op) > 4 * bus_gb_s("h100-pcie", 4, op)
    assert bus_gb_s("h100-nvl", 4, op) == pytest.approx(bus_gb_s("rtx-pro-6000", 4, op), rel=0.05)
    assert 8 < bus_gb_s("a100-pcie", 8, op) < 21
    assert 12 < bus_gb_s("dgx-spark", 2, op) < load_gpu("dgx-spark").network_gb_s


def test_kv_moves_between_pools_over_the_link_that_joins_two_gpus():
    def gb_s(gpu, tp):
        server = Server(model="qwen3-0.6b", gpu=gpu, tp=tp, prefill_replicas=1)
        return Deployment(server).cluster().link.send_bytes_per_s / tp / 0.8e9

    cases = [("h100", 1), ("mi300x", 2), ("h100-nvl", 1), ("h100-nvl", 2), ("dgx-spark", 1)]
    assert [gb_s(*case) for case in cases] == pytest.approx([450, 64, 300, 64, 25])


@pytest.mark.parametrize(("gpu", "spans"), [("gb200", True), ("h100-nvl", False), ("h100", False)])
def test_a_launch_script_spans_nodes_when_a_replica_does(gpu, spans):
    script = launch_script(resolve(Server(model="qwen3-8b", gpu=gpu, tp=8)))
    assert ("--nnodes 2" in script) == spans


def test_a_family_without_constants_follows_its_peer():
    values = {"hopper": {"throttle": 0.9}, "blackwell": {"throttle": 1.2}}
    names = ("a100", "mi300x", "rtx-5090")
    for own, expected in (({}, [0.9, 0.9, 1.2]), ({"amd": {"throttle": 1.5}}, [0.9, 1.5, 1.2])):
        found = [resolve_constants(values | own, "vllm", load_gpu(name)) for name in names]
        assert [constants.throttle for constants in found] == expected


def pool_of(model="qwen3-8b", **options):
    return resolve(Server(model=model, **options)).pools[0]


def test_vllm_gives_large_gpus_of_any_vendor_its_large_defaults():
    budgets = {name: pool_of(gpu=name, engine_version="0.19.0").token_budget for name in GPUS}
    assert (budgets["mi300x"], budgets["a100-pcie"], budgets["dgx-spark"]) == (8192, 2048, 8192)
    assert pool_of(gpu="dgx-spark", engine_version="0.36.0").token_budget == 2048


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({}, 0.85),
        ({"max_model_len": 8192}, 1),
        ({"gpu": "b200"}, 1),
        ({"model": "deepseek-r1", "tp": 8}, 0.85),
        ({"model": "deepseek-r1", "tp": 4}, 1),
    ],
)
def test_sglang_on_rocm_leaves_room_for_aiter(options, share):
    pool = pool_of(**{"gpu": "mi300x", "engine": "sglang", "gpu_memory_utilization": 0.8} | options)
    assert pool.kv_bytes(0, 0, 0) == pytest.approx(share * 0.8 * pool.gpu.memory_bytes)


def test_sglang_on_rocm_captures_no_prefills():
    pools = (
        pool_of(gpu=gpu, engine="sglang", engine_version="1.0.1") for gpu in ("h200", "mi300x")
    )
    assert [bool(pool.graphs.piecewise) for pool in pools] == [True, False]


def test_amd_serves_nvfp4_weight_only():
    assert pool_of(gpu="mi355x").widened == {Quant.NVFP4}


def test_tensorrt_llm_is_refused_on_amd():
    with pytest.raises(InputError, match="only on NVIDIA"):
        Deployment(Server(model="qwen3-8b", gpu="mi300x", engine="trtllm"))
