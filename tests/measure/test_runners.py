"""The torch runners and the timing of a call, in this process."""

# ruff: noqa: E402

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode

from scripts.example_ops import EXAMPLES
from servesim import ops
from servesim.hardware.gpu import gpu_of_device
from servesim.kernels.timing import UPPER_BOUND
from servesim.measure import formats, tensors, timing
from servesim.measure.harness import Harness
from servesim.measure.runner import PROBLEMS, runners_for
from servesim.measure.torch_runners import gemm, mixing, moe, pointwise, recurrent, sparse
from servesim.ops import Quant, Routing

torch.set_num_threads(1)  # On a busy machine, threads spend their time waiting for each other.
HARNESS, CPU = Harness("cpu"), torch.device("cpu")
ALONE = [op for op in EXAMPLES if not isinstance(op, ops.Collective)]


def test_every_op_has_a_problem_and_an_example():
    assert set(ops.OP_TYPES.values()) == set(PROBLEMS) == set(map(type, EXAMPLES))


@pytest.mark.parametrize(
    ("op", "kernel"), [(op, kernel) for op in ALONE for kernel in HARNESS.kernels(op)], ids=str
)
def test_a_cpu_kernel_matches_its_reference_and_runs_at_the_least_load(op, kernel):
    HARNESS.check(op, kernel)
    least = op.at(*[1] * op.axes)
    call, problem = HARNESS.prepare(least, kernel), PROBLEMS[type(op)]
    answer = problem.reference(least, *problem.inputs(least, CPU))
    assert call.decode(call.run()).numel() == answer.numel()


@pytest.mark.parametrize(
    "op",
    [
        ops.BlockSparseDecode(2, 700, Quant.BF16, 4, 2, 32, 16, top_k=256),
        ops.BlockSparsePrefill(2, 420, Quant.BF16, 4, 2, 32, 16, top_k=256),
        ops.CompressedPrefill(
            2, 90, Quant.BF16, 2, 32, top_k=5, ratio=4, window=9, index_width=128
        ),
        ops.CompressedPrefill(2, 90, Quant.BF16, 2, 32, top_k=0, ratio=0, window=9, index_width=0),
        ops.CompressedDecode(2, 300, Quant.BF16, 2, 32, top_k=0),
    ],
    ids=str,
)
def test_sparse_kernels_match_where_they_leave_keys_out(op):
    problem, (kernel,) = PROBLEMS[type(op)], runners_for(op, 0).values()
    inputs = problem.inputs(op, CPU)
    inputs[3:] = [x.float() for x in inputs[3:]]  # In bf16, blocks' scores would tie.
    call, answer = kernel.prepare(op, *inputs), problem.reference(op, *inputs)
    assert (call.decode(call.run()).flatten() - answer.flatten()).norm() < 0.02 * answer.norm()


def test_a_sparse_op_is_timed_with_its_small_kernels(monkeypatch):
    prepared = []
    monkeypatch.setattr(sparse, "prepare_heads", lambda q, *_: prepared.append(q.shape))
    HARNESS.prepare(ops.SparseDecode(3, 70, Quant.BF16, 16), "torch gather").run()
    assert prepared == [(3, 16, 576)]


def test_every_op_has_a_torch_kernel_on_every_device():
    for arch in (0, 80, 89, 90, 100, 120, "gfx942", "gfx950"):
        for op in EXAMPLES:
            needs_fp8 = arch == 80 and getattr(op, "quant", None) == Quant.FP8
            assert needs_fp8 or any(k.startswith("torch") for k in runners_for(op, arch)), (
                op,
                arch,
            )


def test_rocm_is_measured_without_flashinfer():
    command = [sys.executable, "-m", "tests.measure.no_rocm"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    (name, arch, *_, libraries), fp8, watts, kernels = json.loads(done.stdout)
    assert (gpu_of_device(name).name, arch, watts) == ("mi300x", "gfx942", 412)
    assert (fp8, "flashinfer" in libraries) == ("torch.float8_e4m3fnuz", False)
    assert all(kernels.values())
    assert kernels["gemm m=13 n=256 k=512 quant=fp8"] == ["torch scaled_mm"]
    assert all(map(str.endswith, kernels["gemm m=13 n=256 k=512 quant=int4"], [UPPER_BOUND] * 2))


class NoWaiting(torch.overrides.TorchFunctionMode):
    """Refuses what would make the host wait for a GPU, or send it data."""

    def __torch_function__(self, function, _types, arguments=(), keywords=None):
        waits = (
            "item",
            "tolist",
            "nonzero",
            "bincount",
            "tensor",
            "__bool__",
            "__int__",
            "__float__",
        )
        assert function.__name__ not in waits
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("op", ALONE, ids=str)
def test_what_a_gpu_runs_can_be_captured_in_a_graph(op):
    for kernel, each in runners_for(op, "gfx950").items():
        call = each.prepare(op, *PROBLEMS[type(op)].inputs(op, CPU))
        with NoWaiting():
            assert call.run() is not None, kernel


@pytest.mark.parametrize("quant", [Quant.INT4, Quant.INT8])
def test_integer_products_have_the_layouts_that_a_gpu_wants(quant):
    op = ops.Gemm(13, 256, 512, quant)
    (each,) = (each for kernel, each in runners_for(op, 90).items() if "torch int" in kernel)
    with FakeTensorMode(allow_non_fake_inputs=True):
        call = each.prepare(op, *PROBLEMS[ops.Gemm].inputs(op, torch.device("meta")))
        assert call.decode(call.run()).shape == (13, 256)


@pytest.mark.parametrize("kernel", ["torch scaled_mm", "torch scaled_mm blockwise"])
def test_scaled_products_have_the_layouts_that_cuda_wants(kernel):
    """Unlike the CPU's kernels, the meta device checks strides and sizes as CUDA does."""
    op = ops.Gemm(13, 256, 512, Quant.FP8_BLOCK if "block" in kernel else Quant.FP8)
    inputs = PROBLEMS[ops.Gemm].inputs(op, torch.device("meta"))
    call = runners_for(op, arch=90)[kernel].prepare(op, *inputs)
    assert call.decode(call.run()).shape == (13, 256)


@pytest.mark.parametrize("product", [moe.bf16_product, moe.fp8_product])
def test_grouped_products_have_the_layouts_that_cuda_wants(product):
    w, rows = (tensors.noise(torch.device("meta"), *shape) for shape in ((4, 256, 512), (13, 512)))
    assert product(w)(rows, torch.empty(4, dtype=torch.int32, device="meta")).shape == (13, 256)


@pytest.mark.parametrize("op", [op for op in ALONE if type(op) is ops.RecurrentDecode], ids=str)
def test_the_fused_update_is_one_graph_and_matches_its_reference(op):
    problem = PROBLEMS[type(op)]
    ours = problem.inputs(op, CPU)
    theirs = [x.clone() for x in ours]
    update = torch.compile(recurrent.update, dynamic=True, fullgraph=True, backend="eager")
    output = update(op.rule != "mamba2", *ours)
    assert torch.allclose(output, problem.reference(op, *theirs)[..., 0], atol=1e-4)
    assert torch.allclose(ours[-1], theirs[-1], atol=1e-4)


def test_the_flash_window_has_the_layout_that_cuda_wants():
    op = ops.PrefillAttention(3, 70, Quant.BF16, 8, 2, 64, 64, window=32)
    inputs = PROBLEMS[type(op)].inputs(op, torch.device("meta"))
    call = runners_for(op, arch=90)["torch flash window"].prepare(op, *inputs)
    assert call.decode(call.run()).shape == (3, 8, 70, 64)


def test_what_cuda_compiles_is_one_graph_at_any_load():
    for tokens in (1, 5, 9):
        x = tensors.noise(CPU, tokens, 256)
        for function, *arguments in [
            (tensors.to_fp8, x, torch.tensor(0.5)),
            (tensors.fp8_tensor, x),
            (tensors.fp8_groups, x),
            (tensors.fp8_groups, x, 256),
            (pointwise.add_norm, x, x, x[0]),
            (pointwise.rotate, x.view(tokens, 2, 128), x[:, :128]),
            (pointwise.silu_and_mul, x),
            (moe.activate, x, True),
            (moe.route_in_one_kernel, x, 4),
            (tensors.int8_rows, x),
            (mixing.convolve, x, x[0, :, None].repeat(1, 4)),
            (sparse.prepare_heads, x.view(tokens, 2, 128), x[:, None], x[:, :64], x[:, None] * 0),
            (gemm.rescale, x.int(), x[:, :1], x[:1]),
            (formats.pack, x, torch.arange(-7.5, 7), 7.0, 32, 4),
            (formats.unpack, x.view(tokens, 2, 128).byte(), x[:, :2, None], x.view(-1, 1), 200),
        ]:
            compiled = torch.compile(function, dynamic=True, fullgraph=True, backend="eager")
            assert torch.equal(compiled(*arguments)[0].float(), function(*arguments)[0].float())


def test_block_scales_restore_weights_that_fill_no_whole_block():
    w = tensors.weights(CPU, 2, 200, 300) * torch.linspace(1, 50, 200)[:, None]
    values, scales = tensors.fp8_blocks(w)
    wide = scales.repeat_interleave(128, 1).repeat_interleave(128, 2)[:, :200, :300]
    assert (values.float() * wide - w).norm() / w.norm() < 0.04


@pytest.mark.parametrize("quant", formats.NARROW)
def test_a_narrow_format_takes_its_bits_and_restores_its_weights(quant):
    w = tensors.weights(CPU, 2, 50, 300) * torch.linspace(1, 50, 50).bfloat16()[:, None]
    codes, scales = formats.packer(quant, w)(w)
    assert 8 * codes.nbytes / w.numel() == pytest.approx(1.14 * quant.bits, rel=0.14)
    error = (formats.unpacker(quant, w)(codes, scales) - w).float().norm() / w.float().norm()
    assert error < (0.03 if quant.bits == 8 else 0.13)


def test_routing_for_one_kernel_picks_what_the_plain_routing_does():
    op = ops.Moe(50, 64, 64, 128, 8, 1, Quant.BF16, Routing.POWER_LAW)
    logits = PROBLEMS[ops.Moe].inputs(op, CPU)[1]
    routes = (route(logits, 8) for route in (moe.route, moe.route_in_one_kernel))
    plain, fused = (torch.zeros(50, 128).scatter(1, ids.long(), shares) for ids, shares in routes)
    assert torch.allclose(plain, fused)


@pytest.mark.parametrize("routing", Routing)
@pytest.mark.parametrize("tokens", [1, 16, 100, 2000])
def test_routing_follows_its_distribution(routing, tokens):
    torch.manual_seed(0)
    op = ops.Moe(tokens, 64, 64, 128, 8, 4, Quant.BF16, routing)
    chosen = moe.chosen_experts(op)
    assert all(len(set(row)) == 8 for row in chosen.tolist())
    loads = chosen.flatten().bincount(minlength=128)
    assert loads.view(4, -1).sum(1).argmax() == 0
    assert int((loads > 0).sum()) == pytest.approx(op.active_experts, rel=0.2)
    if routing == Routing.BALANCED:
        assert loads.max() - loads.min() <= 1
    elif tokens >= 100:
        assert loads.max() > 3 * loads.float().mean()


def test_graph_timing_leaves_out_evictions_and_launches(monkeypatch):
    """A pretend GPU, on which an eviction takes 40 µs, a launch 7 µs and the kernel 5 µs."""
    gpu = SimpleNamespace(now_ms=0.0, capturing=None, last="")

    class Graph(list):
        def replay(self):
            gpu.now_ms += 0.007 + sum(self)

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at_ms = gpu.now_ms

        def elapsed_time(self, end):
            return end.at_ms - self.at_ms

    @contextmanager
    def capture(graph, **_settings):
        gpu.capturing = graph
        yield
        gpu.capturing = None

    def launch(name, ms):
        if gpu.capturing is None:
            gpu.now_ms += 0.007 + ms
        else:
            gpu.capturing.append(ms / 2 if gpu.last == name == "kernel" else ms)  # A warm cache.
        gpu.last = name

    fakes = {"CUDAGraph": Graph, "Event": Event, "graph": capture}
    for name, fake in (fakes | dict.fromkeys(["synchronize", "current_stream"], int)).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(timing, "_evict", lambda _device: launch("evict", 0.04))
    samples_s = timing.samples_s(lambda: launch("kernel", 0.005), torch.device("cuda"))
    assert samples_s == pytest.approx([5e-6] * timing.MOST_SAMPLES)


def test_the_stack_that_a_gpu_replays_has_each_call_of_each_layer(monkeypatch):
    from benchmarks import whole_stack_layers

    monkeypatch.setattr(whole_stack_layers, "samples_s", lambda run, _: [len(run())])
    calls = [(ops.Copy(2, 8), "torch copy", 1), (ops.Norm(2, 8), "torch rms_norm", 6)]
    assert whole_stack_layers.StackHarness("cpu").replay_s(calls) == 7
