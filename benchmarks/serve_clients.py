"""Starts `servesim serve`, and runs the field's real clients against it on loopback.

Each client sends the same kind of load, and gives its own mean TTFT and TPOT in ms.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from servesim import Server, Traffic, simulate

MODEL, GPU = "llama-3.1-8b", "h100"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
REQUESTS, INPUT, OUTPUT, RATE = 60, 1024, 128, 8

Means = tuple[float, float]


@contextmanager
def started(*flags: object) -> Iterator[tuple[str, subprocess.Popen]]:
    """Yield the URL and the process of a server, and end it with Ctrl-C."""
    command = [sys.executable, "-c", "from servesim.cli.main import app; app()", "serve"]
    command += ["--model", MODEL, "--gpu", GPU, "--port", "0", *map(str, flags)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            urls = (re.search(r"http://\S+\d", line) for line in process.stdout)
            if not (url := next(filter(None, urls), None)):
                raise RuntimeError(process.stderr.read())
            yield url[0], process
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


def _run(program: Path, words: str, folder: Path) -> None:
    # GuideLLM's ten workers would leave the server no core on a small machine.
    env = os.environ | {"GUIDELLM__MAX_WORKER_PROCESSES": "1"}
    command = [program, *words.split()]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError((done.stdout + done.stderr)[-3000:])


def vllm(programs: Path, url: str, rate: float, folder: Path) -> Means:
    words = (
        f"-m vllm.entrypoints.cli.main bench serve --base-url {url} --model {MODEL} "
        f"--tokenizer {TOKENIZER} --dataset-name random --random-input-len {INPUT} "
        f"--random-output-len {OUTPUT} --num-prompts {REQUESTS} --request-rate {rate} "
        "--ignore-eos --save-result --result-filename result.json"
    )
    _run(programs / "python", words, folder)
    result = json.loads((folder / "result.json").read_text())
    assert (result["completed"], result["total_output_tokens"]) == (REQUESTS, REQUESTS * OUTPUT)
    return result["mean_ttft_ms"], result["mean_tpot_ms"]


def aiperf(programs: Path, url: str, rate: float, folder: Path) -> Means:
    words = (
        f"profile --url {url} --model {MODEL} --tokenizer {TOKENIZER} --endpoint-type chat "
        f"--streaming --isl {INPUT} --osl {OUTPUT} --request-count {REQUESTS} "
        f"--request-rate {rate} --no-gpu-telemetry --ui-type none --workers-max 1 "
        "--record-processors 1 --artifact-dir ."
    )
    _run(programs / "aiperf", words, folder)
    result = json.loads((folder / "profile_export_aiperf.json").read_text())
    # It counts a reply's tokens with its own tokenizer.
    assert (result["request_count"]["avg"], result["output_sequence_length"]["avg"]) == (
        REQUESTS,
        OUTPUT,
    )
    return result["time_to_first_token"]["avg"], result["inter_token_latency"]["avg"]


def guidellm(programs: Path, url: str, rate: float, folder: Path) -> Means:
    words = (
        f"run --backend kind=openai_http,target={url} --profile kind=poisson,rate={rate} "
        f"--tokenizer kind=huggingface_auto,model={TOKENIZER} --output kind=json,path=result.json "
        f"--data kind=synthetic_text,prompt_tokens={INPUT},output_tokens={OUTPUT} "
        f"--constraint kind=max_requests,count={REQUESTS} --disable-console"
    )
    _run(programs / "guidellm", words, folder)
    metrics = json.loads((folder / "result.json").read_text())["benchmarks"][0]["metrics"]
    names = ("output_token_count", "time_to_first_token_ms", "inter_token_latency_ms")
    tokens, ttft_ms, tpot_ms = (metrics[name]["successful"]["mean"] for name in names)
    assert (metrics["request_totals"]["successful"], tokens) == (REQUESTS, OUTPUT)
    return ttft_ms, tpot_ms


def openai(_programs: Path | None, url: str, rate: float, _folder: Path) -> Means:
    from openai import OpenAI

    client = OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    client.models.list()
    completions = client.completions  # This loads the package's modules.

    def ask(number: int) -> Means:
        start = time.perf_counter()
        prompt = " ".join([str(number), *["word"] * (INPUT - 1)])
        stream = completions.create(model=MODEL, prompt=prompt, max_tokens=OUTPUT, stream=True)
        times = [time.perf_counter() for _ in stream]
        assert len(times) == OUTPUT
        return (times[0] - start) * 1e3, (times[-1] - times[0]) * 1e3 / (OUTPUT - 1)

    with client, ThreadPoolExecutor(REQUESTS) as threads:
        futures = []
        for number in range(REQUESTS):
            futures.append(threads.submit(ask, number))
            time.sleep(1 / rate)
        ttft_ms, tpot_ms = zip(*(future.result() for future in futures), strict=True)
    return fmean(ttft_ms), fmean(tpot_ms)


CLIENTS = {"vllm": vllm, "aiperf": aiperf, "guidellm": guidellm, "openai": openai}


def folder_with(name: str, folders: list[Path]) -> Path | None:
    return next((folder.absolute() for folder in folders if (folder / name).exists()), None)


def seen_and_simulated(
    name: str, programs: Path | None, speedup: float, folder: Path
) -> tuple[Means, Means]:
    """A client's means, in simulated time, and those of `simulate` on the requests that it sent."""
    trace = folder / "trace.csv"
    with started("--tokenizer", TOKENIZER, "--speedup", speedup, "--record", trace) as (url, _):
        ttft_ms, tpot_ms = CLIENTS[name](programs, url, RATE * speedup, folder)
    run = simulate(Server(model=MODEL, gpu=GPU), Traffic(trace=trace))
    sent = run.requests.tail(REQUESTS)  # A client may try the server first.
    assert abs(sent["input_tokens"].mean() / INPUT - 1) < 0.05
    return (ttft_ms * speedup, tpot_ms * speedup), (sent["ttft_ms"].mean(), sent["tpot_ms"].mean())


def agree(seen: Means, simulated: Means) -> bool:
    ttft_is_close = abs(seen[0] - simulated[0]) <= max(15, 0.1 * simulated[0])
    return ttft_is_close and abs(seen[1] / simulated[1] - 1) <= 0.03
