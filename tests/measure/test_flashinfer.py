"""FlashInfer's runners, against the installed library's Python with compilation stubbed out."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from servesim import ops
from servesim.kernels.importers.flashinfer_cases import ROUTINES

BF16, FP8 = ops.Quant.BF16, ops.Quant.FP8

pytestmark = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("flashinfer")), reason="needs torch and FlashInfer"
)


def stubbed_runs(sm):
    command = [sys.executable, "-m", "tests.measure.no_gpu", str(sm)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_every_runner_reaches_a_kernel_on_hopper_or_blackwell():
    from servesim.measure.runner import RUNNERS, load_runners

    runs = stubbed_runs(90) + stubbed_runs(100)
    # A fill is a kernel of its own, which a server that reuses its buffers does not run.
    assert [
        run for run in runs for *_, error, reached, fills in [run] if error or fills or not reached
    ] == []
    load_runners("flashinfer")
    registered = {(op.table, each.kernel) for op, runners in RUNNERS.items() for each in runners}
    ran = {(op.split()[0], kernel) for op, kernel, *_ in runs}
    assert ran == {pair for pair in registered if not pair[1].startswith("torch")}
    assert {kernel.split()[0] for _, kernel in ran} >= set(ROUTINES)


@pytest.mark.parametrize(
    ("op", "arch", "kernel", "is_tried"),
    [
        (ops.PrefillAttention(1, 1, BF16, 4, 4, 192, 128), 90, "fa3", True),
        (ops.PrefillAttention(1, 1, FP8, 4, 4, 192, 128), 90, "fa3", False),
        (ops.PrefillAttention(1, 1, BF16, 4, 4, 96, 96), 90, "fa3", False),
        (ops.PrefillAttention(1, 1, BF16, 4, 4, 96, 64), 100, "cutlass", False),
        (ops.SparsePrefill(1, 1, FP8, 16, 2048), 90, "fa3", True),
        (ops.MlaDecode(1, 1, BF16, 16, 512, 0), 100, "trtllm-native", False),
        (ops.Moe(1, 512, 256, 8, 2, 1, FP8, ops.Routing.BALANCED), 100, "scale_moe", True),
        (ops.Moe(1, 512, 256, 30, 2, 1, FP8, ops.Routing.BALANCED), 100, "scale_moe", False),
        (ops.RecurrentDecode(1, 4, 64, 64, "gated_delta"), 90, "rule_decode", False),
    ],
    ids=str,
)
def test_a_kernel_is_tried_only_on_sizes_that_its_source_accepts(op, arch, kernel, is_tried):
    from servesim.measure.runner import RUNNERS, load_runners

    load_runners("torch", "flashinfer")
    tried = [each.kernel for each in RUNNERS[type(op)] if each.accepts(op, arch)]
    assert any(name.endswith(kernel) for name in tried) == is_tried


@pytest.mark.parametrize("length", [1, 16, 37])
def test_pages_hold_each_requests_keys(length):
    import torch

    from servesim.measure.flashinfer_runners.attention import paged, pages_of

    keys = torch.randn(3, 2, length, 8)
    cache, pages = paged(keys, 16, keys.dtype), pages_of(3, length, 16, keys.device)
    for request in range(3):
        own = pages.indices[pages.starts[request] : pages.starts[request + 1]]
        count = 16 * (len(own) - 1) + pages.last_lengths[request]
        assert torch.equal(own, pages.table[request])
        assert torch.equal(torch.cat(list(cache[own]), 1)[:, :count], keys[request])


def test_nvfp4_is_decoded_from_its_tiled_scales():
    import torch

    from servesim.measure.flashinfer_runners.pointwise import from_nvfp4

    # The offset of (row, column), as in FlashInfer's get_sf_out_offset_128x4.
    row, column = 128 + 70, 5
    offset = (row // 128 * 2 + column // 4) * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4
    scales = torch.zeros(256 * 8).index_fill(0, torch.tensor(offset), 2).to(torch.float8_e4m3fn)
    packed = torch.full((200, 64), 0xF1, dtype=torch.uint8)
    values = from_nvfp4(ops.Quantize(200, 128, ops.Quant.NVFP4), packed, scales.view(torch.uint8))
    assert values[row, column].tolist() == [1, -12] * 8
    assert values.count_nonzero() == 16
