"""A device without a compute capability is predicted from its own tables, or not at all."""

import pytest

from servesim import (
    InputError,
    Measuring,
    Server,
    Step,
    Traffic,
    explain,
    plan_measurements,
    simulate,
)
from servesim.files.bundled import GPU_SPECS
from servesim.hardware.gpu import load_gpu
from servesim.kernels.cpu_timer import CpuTimer
from servesim.kernels.store import merge_into
from servesim.ops import Gemm, Quant
from tests.kernels.makers import table_of

CPU, SMALL = load_gpu("cpu"), Gemm(1, 256, 256, Quant.BF16)
LOAD = "--input-len 20 --output-len 4"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    spec = (GPU_SPECS / "h100.yaml").read_text().replace("name: h100", "name: mine")
    (tmp_path / "mine.yaml").write_text(spec.replace("family: hopper\nsm: 90", "sm: 0"))


@pytest.mark.parametrize("gpu", ["cpu", "mine.yaml"])
@pytest.mark.parametrize(
    "line",
    [
        f"simulate --gpu GPU {LOAD}",
        f"simulate --gpu h100 --prefill-gpu GPU {LOAD}",
        "explain --gpu GPU",
        f"compare --gpu h100 --gpu GPU --gpus 1 --ttft-ms 100 {LOAD}",
        "calibrate fit runs.csv --workers 1 --output profile.yaml",
    ],
)
def test_every_command_refuses_it_without_tables(run, tmp_path, line, gpu):
    (tmp_path / "runs.csv").write_text(
        "case,model,quant,gpu,input_min,input_max,output_min,output_max,concurrency,num_requests,"
        f"ttft_ms,tpot_ms\na,qwen3-0.6b,bf16,{gpu},20,20,4,4,2,8,900,90\n"
    )
    model = [] if "fit" in line else ["--model", "qwen3-0.6b"]
    done = run(*line.replace("GPU", gpu).split(), *model)
    assert (done.exit_code, done.stdout) == (2, "")
    assert "has no kernel tables" in done.stderr
    assert "--measure" in done.stderr
    assert ("set sm" in done.stderr) == (gpu != "cpu")


def test_tables_that_lack_an_op_are_refused_by_its_name(tmp_path):
    server = Server(model="qwen3-0.6b", gpu="cpu", tables=(tmp_path,))
    merge_into(tmp_path, table_of({SMALL: 1e-3}, "cpu"))
    _, shapes = plan_measurements(Measuring(model=server.model, gpu="cpu", dry_run=True))
    rows = [table_of({shape.low: 1e-3}, "cpu") for shape in shapes]
    merge_into(tmp_path, *(table for table in rows if table.op.table != "decode_attention"))
    with pytest.raises(InputError, match="no timing of decode_attention"):
        explain(server, Step(decodes=1))
    with pytest.raises(InputError, match="no timing of decode_attention"):
        simulate(server, Traffic(input_len="2", output_len="2", num_requests=1))
    merge_into(tmp_path, *rows)
    assert explain(server, Step(decodes=1)).ops["call_us"].min() > 500


def test_rows_answer_for_their_shape_alone_and_further_loads_follow_the_work():
    timer = CpuTimer(CPU, [table_of({SMALL: 1e-5, SMALL.at(256): 2e-4}, "cpu")])
    assert timer(SMALL.at(256)).seconds == pytest.approx(2e-4)
    assert timer(SMALL.at(1024)).seconds == pytest.approx(8e-4, rel=0.1)
    with pytest.raises(InputError, match="no timing near the load of gemm m=8192"):
        timer(SMALL.at(8192))
    with pytest.raises(InputError, match="no timing of gemm m=1 n=512"):
        timer(Gemm(1, 512, 256, Quant.BF16))
    slow = CpuTimer(CPU, [table_of({SMALL.at(1024): 0.1}, "cpu")])
    assert slow(SMALL.at(2**16)).seconds == pytest.approx(6.4, rel=0.1)
