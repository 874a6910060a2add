import subprocess
import sys

import pandas as pd
import pytest

from servesim.files.bundled import MODEL_SPECS
from tests.lines import overriding

BASE = "compare --model qwen3-8b --gpu h100 --input-len 2000 --output-len 20 --workers 1"
QUICK = "--num-requests 200 --pp 1 --max-num-batched-tokens 4096 --max-num-seqs 32"


def test_outputs_keep_a_hostile_name_as_text(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = (MODEL_SPECS / "qwen3-8b.yaml").read_text()
    (tmp_path / "m.yaml").write_text(spec.replace("qwen3-8b", '"<script>$x^$[red]\\ntouch y"'))
    (tmp_path / "ask.yaml").write_text("gpus: 2\ntp: [1, 2]\nttft-ms: 800\nprice: 2\n")
    flags = "--model m.yaml --config ask.yaml --csv all.csv --plot out.pdf --html out.html"
    printed = cli(overriding(f"{BASE} {QUICK} {flags} --launch start.sh"))

    rows = pd.read_csv("all.csv")
    assert rows["meets_slo"].dtype == bool
    assert rows["command"][0] in printed
    assert "<script>$x^$[red]" in printed
    assert "\x1b" not in printed
    script = (tmp_path / "start.sh").read_text()
    assert printed.partition("\nLaunch\n")[2].startswith(script)
    assert all(line.startswith("#") for line in script.splitlines() if "touch" in line)
    assert (tmp_path / "out.pdf").read_bytes().startswith(b"%PDF")
    assert "&lt;script&gt;$x^$" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--tpot-ms 0.1", "TPOT is the bottleneck"),
        ("--max-model-len 9", "rejects"),
        ("--output-len 1", "Best"),
    ],
)
def test_odd_results_are_finished_runs(cli, tmp_path, flags, said):
    assert said in cli(overriding(f"{BASE} {QUICK} --gpus 1 {flags} --plot {tmp_path}/out.png"))
    assert (tmp_path / "out.png").exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("", "Give --gpus"),
        ("--gpus 2 --request-rate 3", "not both"),
        ("--gpus 2 --concurrency 3", "not both"),
        ("--request-rate 2 --concurrency 3", "closed loop"),
        ("--gpus 2 --whole-nodes", "no whole number of nodes"),
        ("--gpus 2 --headroom 20", "--headroom is 20"),
        ("--layout tp=1,recv-interval=4", "--recv-interval applies to no candidate"),
        ("--layout tp=1,max-num-seqs=0", "--max-num-seqs is '0'"),
        ("--gpus 9999", "--gpus is 9999"),
        ("--gpus 2 --tp 0", "--tp is 0"),
        ("--gpus 4 --tp 3", "cannot be split 3 ways"),
        ("--gpus 2 --tp 2 --ep 2", "no experts"),
        ("--gpus 2 --tp 4", "fewest that hold it are 4"),
        ("--gpus 2 --quant nvfp4 --engine trtllm", "no fp4"),
        ("--gpus 2 --quant fp9", "should be 'bf16'"),
        ("--gpus 2 --gpu h200-sxm", "Did you mean h200"),
        ("--gpus 2 --recv-interval 4", "--recv-interval applies to no candidate"),
        ("--gpus 1 --router least-loaded", "--router applies to no candidate"),
        ("--gpus 2 --no-disaggregate --kv-transfer-gb-s 9", "applies to no candidate"),
        ("--gpus 2 --no-disaggregate --prefill-tp 1", "--prefill-tp does not apply"),
        ("--gpus 2 --engine vllm --engine sglang --engine-version 1.0", "several engines"),
        ("--layout tp=2 --pp 2", "--pp does not apply with --layout"),
        ("--layout tp2", "as in tp=4,pp=2"),
        ("--layout tq=2", "Unknown key in --layout"),
        ("--layout tp=x", "valid integer"),
        ("--gpus 2 --price free", "a number above 0"),
        ("--gpus 2 --price a100=2", "Unknown GPU in --price"),
        ("--gpus 2 --gpu h200 --price 2", "names no GPU"),
        ("--gpus 2 --gpu h200 --price h100=2", "no --price for h200"),
        ("--gpus 2 --scheduler tcp://127.0.0.1:1", "--workers does not apply"),
        ("--gpus 2 --plot out.bmp", "Cannot plot"),
        ("--gpus 2 --csv missing/all.csv", "no folder"),
        ("--request-rate 1e9 --tp 1 --pp 1 --no-disaggregate", "over the limit"),
    ],
)
def test_bad_input(cli, flags, said):
    assert said in cli(f"{BASE} {flags}", status=2)


def test_help_loads_nothing_heavy():
    code = "import sys, servesim.cli.compare; assert not {'numpy', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
