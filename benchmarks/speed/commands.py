"""Every command and its Python call, with inputs of any size."""

import json
import random
from collections.abc import Callable
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.features import LLAMA, at, flags
from benchmarks.speed.meter import of_command

_CASES = Path(__file__).resolve().parents[2] / "traces" / "validation" / "cases.csv"


class Command(NamedTuple):
    """`SIZE` in the texts stands for each of `sizes`: small, usual and tenfold."""

    arguments: str
    call: str
    sizes: tuple[int, ...]
    unit: str
    write_input: Callable[[int], object] = lambda _size: None


def write_trace(requests: int, request_rate: float = 6) -> None:
    load = flags(at(request_rate, num_requests=requests))
    of_command(f"trace export {load} --output trace.csv")


def _write_timings(rows: int) -> None:
    """An AIConfigurator table of made-up GEMM times."""
    shapes = product(range(256, 2**17, 256), range(1024, 17 * 1024, 1024), range(14))
    lines = ["framework,version,device,op_name,kernel_source,gemm_dtype,m,n,k,latency"]
    for n, k, octave in islice(shapes, rows):
        ms = 0.005 + n * k * (2**octave + 200) / 3e11
        lines.append(f"vLLM,0.24.0,NVIDIA H200,gemm,linear,bfloat16,{2**octave},{n},{k},{ms}")
    Path("gemm.csv").write_text("\n".join(lines))


def _write_tables(rows: int) -> None:
    _write_timings(rows)
    of_command(f"calibrate import gemm.csv --output tables{rows}")


def _write_result(requests: int) -> None:
    """A detailed `vllm bench serve` result with made-up latencies."""
    draw = random.Random(0)
    inputs = [draw.randint(200, 2000) for _ in range(requests)]
    outputs = [draw.randint(50, 350) for _ in range(requests)]
    result = {
        "input_lens": inputs,
        "output_lens": outputs,
        "ttfts": [0.03 + 3e-5 * tokens for tokens in inputs],
        "itls": [[0.009] * (tokens - 1) for tokens in outputs],
        "errors": [""] * requests,
        "request_rate": 6,
    }
    Path("result.json").write_text(json.dumps(result))


def _write_cases(count: int) -> None:
    """Public runs of 640 requests each, so that tenfold cases are tenfold work."""
    header, *cases = _CASES.read_text().splitlines()
    column = header.split(",").index("num_requests")
    cases = [case for case in cases if case.split(",")[column] == "640"]
    Path("cases.csv").write_text("\n".join([header, *cases[:: len(cases) // count][:count]]))


_SERVER, _TRACE = f"Server(**{LLAMA})", "Traffic(trace='trace.csv')"
_SIMULATE = f"simulate {flags(LLAMA)} --trace trace.csv"
_RUN = f"simulate({_SERVER}, {_TRACE})"
_ON_TRACES = ((200, 20_000, 200_000), "requests", write_trace)
_VARY = ["request-rate=2,4,8", "kv-cache-dtype=bf16,fp8"]
_VARIED = " ".join(f"--vary {values}" for values in _VARY)
_ROWS = (100, 10_000, 100_000)
_SEARCH = {"model": "qwen3-32b", "gpu": "h200", "ttft_ms": 500, "tpot_ms": 20}
_DEMAND = {"input_len": "4000", "output_len": "500"}

COMMANDS = {
    "simulate": Command(
        f"{_SIMULATE} --json out.json --requests out.csv",
        f"run = {_RUN}; run.to_dict(); run.requests",
        *_ON_TRACES,
    ),
    "simulate --plot": Command(
        f"{_SIMULATE} --plot out.png", f"{_RUN}.plot('out.png')", *_ON_TRACES
    ),
    "simulate --timeline": Command(
        f"{_SIMULATE} --timeline out.json", f"{_RUN}.timeline('out.json')", *_ON_TRACES
    ),
    "sweep": Command(
        f"sweep {flags(LLAMA)} --trace trace.csv {_VARIED} --workers 1 --csv out.csv",
        f"sweep({_SERVER}, {_TRACE}, {_VARY}, workers=1).runs",
        (200, 2_000, 20_000),
        "requests × 6",
        write_trace,
    ),
    "explain --plot": Command(
        f"explain {flags(LLAMA)} --decodes SIZE --plot out.png",
        f"explain({_SERVER}, Step(decodes=SIZE)).plot('out.png')",
        (1, 32, 320),
        "decodes",
    ),
    "compare": Command(
        f"compare {flags(_SEARCH | _DEMAND)} --gpus SIZE --workers 1",
        f"compare(Search(**{_SEARCH}, gpus=SIZE), Demand(**{_DEMAND}), workers=1)",
        (1, 8, 80),
        "GPUs",
    ),
    "validate": Command(
        "validate cases.csv --workers 1 --output out.csv",
        "validate('cases.csv', Check(workers=1))",
        (1, 10, 100),
        "cases",
        _write_cases,
    ),
    "trace summary --plot": Command(
        "trace summary --trace trace.csv --plot out.png",
        f"summarize_trace({_TRACE}).plot('out.png')",
        *_ON_TRACES,
    ),
    "trace export": Command(
        "trace export --trace trace.csv --output out.parquet",
        f"export_trace({_TRACE}, 'out.parquet')",
        *_ON_TRACES,
    ),
    "calibrate import": Command(
        "calibrate import gemm.csv --output commandSIZE",
        "import_timings([Path('gemm.csv')], Path('callSIZE'))",
        _ROWS,
        "rows",
        _write_timings,
    ),
    "calibrate report": Command(
        "calibrate report tablesSIZE",
        "report_tables(Path('tablesSIZE'))",
        _ROWS,
        "rows",
        _write_tables,
    ),
    "calibrate fit": Command(
        f"calibrate fit result.json {flags(LLAMA)} --workers 1 --output profile.yaml",
        f"fit(['result.json'], Benchmarked(**{LLAMA}, workers=1))",
        (100, 1000, 10_000),
        "requests",
        _write_result,
    ),
    "calibrate measure --dry-run": Command(
        f"calibrate measure {flags(LLAMA)} --tp SIZE --dry-run",
        f"plan_measurements(Measuring(**{LLAMA}, tp=SIZE, dry_run=True))",
        (2,),
        "GPUs",
    ),
}
LISTINGS = ("list models", "list gpus", "list tables")
