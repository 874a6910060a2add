"""Opens a pretend MI300X where FlashInfer cannot be imported, and runs its kernels on CPU tensors.

It prints the device and, for each example, the kernels that matched the reference. It changes
torch and the FP8 type, so it needs its own process.
"""

import json
import sys
from types import SimpleNamespace

import torch

from scripts.example_ops import EXAMPLES
from servesim.measure import harness, tensors
from servesim.ops import Collective


def main():
    sys.modules["flashinfer"] = None
    gpu = SimpleNamespace(
        name="AMD Instinct MI300X", gcnArchName="gfx942:sramecc+:xnack-", total_memory=2**37
    )
    torch.set_num_threads(1)
    torch.version.hip = "7.0"
    vars(torch.cuda).update(
        is_available=lambda: True,
        get_device_properties=lambda _rank: gpu,
        device_count=lambda: 8,
        power_draw=lambda _rank: 412,
        **dict.fromkeys(("set_device", "set_stream", "Stream"), lambda *_: None),
    )
    local = harness.Harness("cuda")
    torch.cuda.is_available, local.where = lambda: False, torch.device("cpu")
    kernels = {str(op): local.kernels(op) for op in EXAMPLES}
    for op in EXAMPLES:
        for kernel in () if isinstance(op, Collective) else kernels[str(op)]:
            local.check(op, kernel)
    return local.device, str(tensors.FP8), local._meter(), kernels


if __name__ == "__main__":
    print(json.dumps(main()))
