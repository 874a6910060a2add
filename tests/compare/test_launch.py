import json
import shutil
import subprocess

import pytest
import yaml

from servesim import Server
from servesim.deployment.launch import launch_script
from servesim.deployment.spec import resolve
from servesim.files.bundled import MODEL_SPECS

WIDE = {"model": "qwen3-30b-a3b", "gpu": "h200", "attention_dp": 4, "ep": 4, "max_num_seqs": 64}
WIDE |= {"max_num_batched_tokens": 4096, "kv_cache_dtype": "fp8", "enable_prefix_caching": False}


@pytest.fixture
def launched(tmp_path):
    """The words that each program gets when a real shell runs the script."""
    shell = shutil.which("bash") or pytest.skip("needs bash")

    def launched(**options):
        stubs = "".join(
            f'{name}() {{ printf "%s\\0" {name} "$@"; echo; }}\n'
            for name in ("vllm", "python", "trtllm-serve")
        )
        script = f"MODEL=m\n{stubs}{launch_script(resolve(Server(**options)))}"
        output = subprocess.check_output([shell, "-ec", script], cwd=tmp_path, text=True)
        return [line.split("\0")[:-1] for line in output.splitlines()]

    return launched


def test_vllm(launched):
    (words,) = launched(**WIDE)
    assert " ".join(words) == (
        "vllm serve m --tensor-parallel-size 1 --data-parallel-size 4 --enable-expert-parallel "
        "--kv-cache-dtype fp8 --max-num-batched-tokens 4096 --max-num-seqs 64 "
        "--no-enable-prefix-caching"
    )


def test_sglang_counts_dp_ranks_in_its_tp(launched):
    (words,) = launched(**WIDE, engine="sglang")
    assert " ".join(words) == (
        "python -m sglang.launch_server --model-path m --tp-size 4 --ep-size 4 --dp-size 4 "
        "--enable-dp-attention --chunked-prefill-size 4096 --max-running-requests 64 "
        "--kv-cache-dtype fp8_e4m3 --disable-radix-cache"
    )


def test_trtllm_takes_the_rest_from_yaml(launched, tmp_path):
    (words,) = launched(**WIDE, engine="trtllm", dp_balance_timeout=60, dp_balance_wait=0)
    assert " ".join(words) == (
        "trtllm-serve m --tp_size 4 --ep_size 4 --max_num_tokens 4096 --max_batch_size 64 "
        "--extra_llm_api_options server.yaml"
    )
    balance = {"enable_balance": True, "timeout_iters": 60, "batching_wait_iters": 0}
    assert yaml.safe_load((tmp_path / "server.yaml").read_text()) == {
        "enable_attention_dp": True,
        "attention_dp_config": balance,
        "kv_cache_config": {"dtype": "fp8", "enable_block_reuse": False},
    }


def test_each_pool_gets_its_own_command(launched):
    prefill, decode = launched(model="qwen3-8b", gpu="h100", tp=4, prefill_tp=2)
    assert (prefill[4], decode[4]) == ("2", "4")
    assert json.loads(prefill[-1])["kv_connector"] == "NixlConnector"


def test_a_checkpoint_folder_stays_one_word(launched, tmp_path):
    folder = tmp_path / "it's $(a model); really"
    folder.mkdir()
    spec = yaml.safe_load((MODEL_SPECS / "qwen3-8b.yaml").read_text())
    (folder / "config.json").write_text(json.dumps(spec))
    assert launched(model=str(folder / "config.json"), gpu="h100")[0][2] == str(folder)
