"""Compares the step time that measured tables predict with a whole stack of layers, timed as one.

On a CPU the stack is a forward pass written out in `whole_stack_layers.py`, in which each layer
reads the last one's output. On a GPU it is the step's fastest kernels in layer order, each layer
with its own weights and cache, in one CUDA graph. The exit status is 1 if an error is over target.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from servesim.deployment.deployment import Deployment
from servesim.deployment.measuring import measure
from servesim.engine.cost import Batch
from servesim.kernels.overlay import USER_KERNEL
from servesim.measure.worker import Worker
from servesim.options.measuring import Measuring

TARGETS = {"cpu": 0.15, "cuda": 0.05}
STEPS = [(1, 1, 200), (7, 1, 300), (28, 1, 450), (1, 90, 90), (1, 400, 400)]
"""(requests, new tokens of each, context of each). Apart from 1, none is a measured load."""
ATTENTION = {"type": "gqa", "count": 8, "heads": 8, "kv_heads": 2, "head_dim": 64}
SMALL_MODELS = {
    "dense": {"type": "mlp", "count": 8, "width": 1536},
    "moe": {"type": "moe", "count": 8, "experts": 16, "top_k": 2, "width": 384},
}


def compare(model: str, device: str, tables: Path) -> Iterator[tuple[str, float, float]]:
    """Measure what `tables` lack. Yield each step's name, predicted seconds and timed seconds."""
    limits = {"max_num_seqs": 32, "max_model_len": 512, "max_num_batched_tokens": 512}
    # Without graphs' padding, the predicted step has just the tokens of the timed one.
    options = Measuring(
        **{"model": model, "device": device, "output": tables, "graph_max_batch": 0} | limits
    )
    server = replace(options.server(measure(options).gpu.name), tables=(tables,))
    pool, worker = Deployment(server).pools[-1], Worker(device, module="whole_stack_layers")
    try:
        for requests, new, context in STEPS:
            decode = Batch(decodes=requests, context=requests * context)
            batch = decode if new == 1 else Batch(chunks=[(new, 0)], prefills_done=1)
            items = pool.cost.itemise([batch])
            if device == "cpu":
                timed_s = worker.ask("forward_s", pool.spec.model, requests, new, context)
            else:
                calls = [(i.op, i.kernel.removeprefix(USER_KERNEL), round(i.times)) for i in items]
                timed_s = worker.ask("replay_s", calls)
            name = f"decode {requests} × {context}" if new == 1 else f"prefill {new}"
            yield name, sum(item.seconds for item in items), timed_s
    finally:
        worker.stop()


def report(model: str, device: str, tables: Path) -> bool:
    """Print the comparison, and say whether it meets the target."""
    worst = 0.0
    print(f"{Path(model).stem:<20}{'predicted ms':>14}{'timed ms':>10}{'error':>8}")
    for name, predicted_s, timed_s in compare(model, device, tables):
        error = predicted_s / timed_s - 1
        worst = max(worst, abs(error))
        print(f"  {name:<18}{predicted_s * 1e3:>14.2f}{timed_s * 1e3:>10.2f}{error:>+8.1%}")
    print(f"  Worst error {worst:.1%}; the target is {TARGETS[device]:.0%}.")
    return worst <= TARGETS[device]


def small_model(name: str, folder: Path) -> str:
    sizes = {"layers": 8, "hidden": 512, "vocabulary": 8192, "context": 512}
    spec = {"name": name, "quant": "bf16", "blocks": [ATTENTION, SMALL_MODELS[name]]} | sizes
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(spec))
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=TARGETS, default="cpu")
    parser.add_argument("--tables", type=Path, help="a folder of tables to use and add to")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        small = [small_model(name, folder) for name in SMALL_MODELS]
        models = small if arguments.device == "cpu" else ["llama-3.1-8b"]
        # A shared machine's speed drifts, so each model gets fresh timings.
        tables = {model: arguments.tables or folder / Path(model).stem for model in models}
        met = [report(model, arguments.device, tables[model]) for model in models]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
