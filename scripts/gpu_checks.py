"""The checks that need a GPU. The exit status is 1 if one fails or misses its target.

kernels    build every runner's kernel, compare it with the reference and capture it in a graph
power      read the power of a small kernel and of a large one
calibrate  measure Llama-3.1-8B, in under 8 minutes once its kernels are built
stack      compare its predicted steps with a captured stack of whole layers
"""

import argparse
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from example_ops import EXAMPLES

from servesim.deployment.measuring import measure
from servesim.errors import InputError
from servesim.measure.profiler import OutOfTimeError, Profiler
from servesim.measure.records import LOST_IN_NOISE, UNSUPPORTED, KernelResult
from servesim.ops import Copy, Gemm, Op, Quant
from servesim.options.measuring import Measuring

CALIBRATE_S = 480
"""Of which reading each row's power may take 3 minutes."""
CANNOT_RUN = (UNSUPPORTED, "FLASHINFER_NO_DOWNLOAD")


def kernels(arguments: argparse.Namespace) -> bool:
    """Several workers share the device, so that their builds overlap. Their times mean nothing."""
    os.environ.setdefault("MAX_JOBS", str(max(1, (os.cpu_count() or 1) // 2)))
    deadline, verdicts = time.monotonic() + arguments.build_s, Counter[str]()
    todo: SimpleQueue[Op | None] = SimpleQueue()
    for op in [*EXAMPLES, *[None] * arguments.jobs]:
        todo.put(op)

    def work(_job: int) -> list[str]:
        with Profiler(arguments.device) as profiler:
            return [
                each for op in iter(todo.get, None) for each in _verdicts(profiler, op, deadline)
            ]

    with ThreadPoolExecutor(arguments.jobs) as pool:
        for found in pool.map(work, range(arguments.jobs)):
            verdicts.update(found)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return verdicts["passed"] > 0 == verdicts["FAILED"]


def _verdicts(profiler: Profiler, op: Op, deadline: float) -> list[str]:
    verdicts = []
    try:
        for result in profiler.run(op, deadline):
            verdicts.append(_verdict(result))
            print(f"{verdicts[-1]:<8}{op}: {result.kernel} {result.failure}".strip(), flush=True)
    except OutOfTimeError:
        verdicts.append("skipped")
        print(f"skipped {op}: its other kernels were not built in time", flush=True)
    return verdicts


def _verdict(result: KernelResult) -> str:
    if result.failure in ("", LOST_IN_NOISE):
        return "passed"
    return "skipped" if any(sign in result.failure for sign in CANNOT_RUN) else "FAILED"


def power(arguments: argparse.Namespace) -> bool:
    """A large GEMM draws well over what a tiny copy does, and no more than the limit allows."""
    with Profiler(arguments.device) as profiler:
        spec = profiler.gpu().power_w
        if spec is None:
            print("skipped: this device's spec has no power limit")
            return True
        loads = Copy(1, 1024), Gemm(8192, 8192, 8192, Quant.BF16)
        small_w, large_w = (next(profiler.run(op)).power_w for op in loads)
    print(f"A copy draws {small_w:.0f} W and a GEMM {large_w:.0f} W, of {spec.limit:.0f} W.")
    return 0 < 1.2 * small_w < large_w < 1.2 * spec.limit


def calibrate(arguments: argparse.Namespace) -> bool:
    start = time.monotonic()
    outcome = measure(
        Measuring(
            model="llama-3.1-8b",
            device=arguments.device,
            output=arguments.output,
            time_budget_s=CALIBRATE_S,
        )
    )
    print(outcome.shapes.to_string(index=False))
    print(f"{outcome.measured} ops in {time.monotonic() - start:.0f} s; {outcome.left} left.")
    return not outcome.left and bool(outcome.shapes["loads"].all())


def stack(arguments: argparse.Namespace) -> bool:
    benchmark = Path(__file__).parents[1] / "benchmarks" / "whole_stack.py"
    flags = ["--device", arguments.device, "--tables", arguments.output]
    return subprocess.run([sys.executable, benchmark, *flags], check=False).returncode == 0


def main() -> None:
    checks = {check.__name__: check for check in (kernels, power, calibrate, stack)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=checks, action="append", help="repeatable")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--output", type=Path, default=Path("tables"), help="for the tables")
    parser.add_argument("--build-s", type=float, default=300, help="then skip the other kernels")
    parser.add_argument("--jobs", type=int, choices=range(1, 17), default=4, metavar="1..16")
    arguments = parser.parse_args()
    try:
        missed = [name for name in arguments.only or checks if not checks[name](arguments)]
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
    parser.exit(bool(missed), f"Missed: {', '.join(missed)}.\n" if missed else "All passed.\n")


if __name__ == "__main__":
    main()
