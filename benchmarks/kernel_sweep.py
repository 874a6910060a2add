"""Looks for wrong kernel timings over every bundled model, GPU, format and engine.

Run it as `python benchmarks/kernel_sweep.py [MODEL ...]`. It costs three steps of each deployment,
and lists the kernels behind what should not happen: an op far over the roofline or far off its
neighbouring batch sizes, and a step that is slower on a better GPU or in a narrower format.
"""

import sys
from collections.abc import Iterator
from itertools import permutations, product

import pandas as pd

from servesim.cost.constants import Constants
from servesim.cost.stage import Stage, stages_of
from servesim.cost.timers import timer_for
from servesim.deployment.spec import resolve
from servesim.errors import InputError
from servesim.files.bundled import MODEL_SPECS, bundled
from servesim.hardware.gpu import Gpu, bundled_gpus
from servesim.kernels.roofline import ideal_s
from servesim.options.server import Server

ENGINES = ("vllm", "sglang", "trtllm")
FORMATS = ("bf16", "fp8", "fp8_block", "nvfp4", "mxfp4", "int4")
STEPS = {"decode 1": (1, 0), "decode 64": (64, 0), "prefill 4096": (0, 4096)}
CONTEXT = 2048
OVER_ROOFLINE, OFF_NEIGHBOURS, SLOWER = 12, 1.6, 1.15
LEAST_SHARE = 0.1
"""Of its step, for an op to be worth listing."""
DEPLOYMENT = ["model", "gpu", "quant", "engine", "step"]


def calls_of(stage: Stage, decodes: int, prompt: int) -> Iterator:
    yield from stage.token_calls(decodes + prompt, not prompt)
    yield from stage.expert_calls(decodes + prompt, not prompt)
    for window in {layers.block.attention_window for layers in stage.body}:
        if prompt:
            yield from stage.prefill_calls(window, 1, prompt)
        else:
            yield from stage.decode_calls(window, decodes, CONTEXT)


def timed_ops(model: str) -> Iterator[dict]:
    """Each model has one layout on all GPUs, whether or not it fits them."""
    size = resolve(Server(model=model, gpu="h200")).model.parameters
    tp = 1 if size < 4e10 else 2 if size < 1.5e11 else 8
    gpus = [gpu for gpu in bundled_gpus().values() if not gpu.is_cpu]
    for gpu, quant, engine in product(gpus, FORMATS, ENGINES):
        try:
            server = Server(model=model, gpu=gpu.name, quant=quant, engine=engine, tp=tp)
            (pool,) = resolve(server).pools
            pool.check()
            (stage,) = stages_of(pool)
            steps = {name: [*calls_of(stage, *step)] for name, step in STEPS.items()}
        except InputError:
            continue
        timer = timer_for(gpu, engine, Constants(), only_marlin=pool.widens_with_marlin)
        for step, calls in steps.items():
            for _, op, times, _ in calls:
                seconds, _, kernel = timer(op)
                load, *rest = op.point
                below, above = (timer(op.at(n, *rest)).seconds for n in (-(-load // 2), 2 * load))
                yield dict(zip(DEPLOYMENT, (model, gpu.name, quant, engine, step), strict=True)) | {
                    "kernel": f"{type(op).__name__} {kernel}",
                    "seconds": seconds * times,
                    "over_roofline": seconds / ideal_s(op, gpu),
                    "off_neighbours": max(seconds / above, below / seconds),
                }


def is_better(gpu: Gpu, other: Gpu) -> bool:
    def rates(each: Gpu) -> list[float]:
        link = each.link_among(8)
        return [each.memory_gb_s, each.tflops.bf16, link.gb_s, min(8, link.gpus)]

    pairs = zip(rates(gpu), rates(other), strict=True)
    return gpu.vendor == other.vendor and all(own >= theirs for own, theirs in pairs)


def slower_pairs(ops: pd.DataFrame, column: str, pairs: list[tuple[str, str]]) -> pd.DataFrame:
    """The steps that are slower with a pair's first value, and the largest kernel of each."""
    steps = ops.sort_values("seconds").groupby(DEPLOYMENT)
    steps = steps.agg(seconds=("seconds", "sum"), kernel=("kernel", "last"))
    seconds = steps["seconds"].unstack(column)
    found = [
        steps.xs(first, level=column).assign(
            **{column: first}, than=second, ratio=seconds[first] / seconds[second]
        )
        for first, second in pairs
        if {first, second} <= {*seconds}
    ]
    return pd.concat(found).reset_index().query("ratio > @SLOWER")


def show(title: str, found: pd.DataFrame, ratio: str, steps: int) -> None:
    flagged = len(found.drop_duplicates(DEPLOYMENT))
    worst = found.sort_values(ratio, ascending=False).drop_duplicates(["gpu", "kernel"]).head(25)
    columns = [name for name in (*DEPLOYMENT, "than", ratio, "kernel") if name in found]
    print(f"\n{title}: {flagged:,} of {steps:,} steps")
    print(worst[columns].round(2).to_string(index=False, max_colwidth=50))


def main(*models: str) -> None:
    ops = pd.DataFrame(row for model in models or bundled(MODEL_SPECS) for row in timed_ops(model))
    by_step = ops.groupby(DEPLOYMENT)["seconds"]
    large, steps = ops[ops["seconds"] > LEAST_SHARE * by_step.transform("sum")], by_step.ngroups
    for name, most in (("over_roofline", OVER_ROOFLINE), ("off_neighbours", OFF_NEIGHBOURS)):
        show(f"An op with {name} above {most}", large[large[name] > most], name, steps)
    gpus = bundled_gpus()
    better = [(a, b) for a, b in permutations(gpus, 2) if is_better(gpus[a], gpus[b])]
    # A slower GPU may have arithmetic for a narrow format that the faster one lacks.
    alike = ops[(ops["step"] == "decode 1") | (ops["quant"] == "bf16")]
    show("Slower on a better GPU", slower_pairs(alike, "gpu", better), "ratio", steps)
    narrower = [(quant, "bf16") for quant in FORMATS[1:]] + [("nvfp4", "fp8")]
    # Weight-only kernels do lose once the arithmetic is the limit.
    decodes = ops[ops["step"] == "decode 1"]
    show("Slower in a narrower format", slower_pairs(decodes, "quant", narrower), "ratio", steps)


if __name__ == "__main__":
    main(*sys.argv[1:])
