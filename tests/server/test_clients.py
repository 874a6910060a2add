"""The field's own clients get what they expect, and measure what `simulate` predicts."""

import json
import subprocess
import time

import openai
import pytest

from benchmarks.serve_clients import agree, folder_with, seen_and_simulated
from servesim import Server, Traffic, simulate

MODEL = "llama-3.1-8b"
HELLO = [{"role": "user", "content": "Hello there"}]
SLOWED = 0.1
"""On so slow a clock, a busy host's delays are small beside the simulated ones."""


def sdk(client, key="key"):
    return openai.OpenAI(base_url=f"{client.url}/v1", api_key=key, max_retries=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of its call for /v1/completions
def test_the_openai_package_reads_every_kind_of_answer(start, tokenizer_folder):
    client = start(api_key="key", output_len="7", tokenizer=tokenizer_folder)
    with sdk(client) as api, sdk(client, "wrong") as stranger:
        assert [model.id for model in api.models.list()] == [MODEL]
        whole = api.chat.completions.create(model=MODEL, messages=HELLO, max_completion_tokens=9)
        openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
        usage = {"stream_options": {"include_usage": True}}
        with api.chat.completions.stream(
            model=MODEL, messages=HELLO, max_tokens=9, **usage
        ) as stream:
            streamed = stream.get_final_completion()
        assert streamed.choices[0].message.content == whole.choices[0].message.content
        assert streamed.usage == whole.usage
        assert (whole.usage.completion_tokens, whole.choices[0].finish_reason) == (7, "stop")
        completion = api.completions.create(
            model=MODEL, prompt=[1, 2], extra_body={"ignore_eos": True}
        )
        openai.types.Completion.model_validate(completion.to_dict())
        assert completion.usage.total_tokens == 18
        with pytest.raises(openai.NotFoundError):
            api.completions.create(model="other", prompt="a")
        with pytest.raises(openai.BadRequestError, match="maximum context length"):
            api.completions.create(model=MODEL, prompt="road " * 140_000)
        with pytest.raises(openai.AuthenticationError):
            stranger.models.list()


def test_the_openai_package_measures_what_simulate_predicts(start):
    load = Traffic(input_len=2000, output_len=30, num_requests=1)
    expected = simulate(Server(model=MODEL, gpu="h100"), load).metrics

    def measured(api, word):
        messages, begun = [{"role": "user", "content": word * 1995}], time.perf_counter()
        stream = api.chat.completions.create(
            model=MODEL, messages=messages, max_tokens=30, stream=True
        )
        _role, *times_ms = [(time.perf_counter() - begun) * 1e3 * SLOWED for _ in stream]
        return times_ms[0], (times_ms[-1] - times_ms[0]) / 29

    with sdk(start(speedup=SLOWED)) as api:
        api.chat.completions.create(model=MODEL, messages=HELLO, max_tokens=1)
        # A stall of the host can spoil a try, but cannot make a wrong server right.
        tries = (measured(api, f" {word}") for word in "abcde")
        assert any(
            agree(seen, (expected["mean_ttft_ms"], expected["mean_tpot_ms"])) for seen in tries
        )


@pytest.mark.parametrize("name", ["vllm", "aiperf", "guidellm"])
def test_a_benchmark_client_measures_what_simulate_predicts(request, tmp_path, name):
    if not (programs := folder_with(name, request.config.getoption("--clients") or [])):
        pytest.skip(f"needs --clients FOLDER, with {name} in it")
    assert agree(*seen_and_simulated(name, programs, 2 * SLOWED, tmp_path))


VLLM_METRICS = """
import json
from unittest.mock import MagicMock
from prometheus_client import REGISTRY
from vllm.config import VllmConfig, DeviceConfig
from vllm.v1.metrics.loggers import PrometheusStatLogger
config = VllmConfig(device_config=DeviceConfig("cpu"))
config.model_config = MagicMock(served_model_name="m", max_model_len=4096, is_diffusion=False)
PrometheusStatLogger(config).log_engine_initialized()
samples = [[s.name, s.labels] for family in REGISTRY.collect() for s in family.samples]
print(json.dumps(samples))
"""


def test_each_metric_has_vllm_s_own_name_labels_and_buckets(request, start):
    if not (python := request.config.getoption("--engines")):
        pytest.skip("needs --engines PYTHON")
    done = subprocess.run([python, "-c", VLLM_METRICS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    theirs = {}
    for name, labels in json.loads(done.stdout.splitlines()[-1]):
        theirs.setdefault(name, []).append(labels)
    ours = start(served_model_name="m", max_model_len=4096).scrape()
    ((cache, _),) = ours.pop("vllm:cache_config_info")
    assert cache.keys() <= theirs["vllm:cache_config_info"][0].keys()
    for name in (name for name in ours if name.startswith("vllm:")):
        assert [labels for labels, _ in ours[name]] == theirs[name], name
