"""What a GPU draws at this moment, from its driver."""

from collections.abc import Callable
from functools import partial
from math import nan

import torch

Meter = Callable[[], float]


def power_meter(rank: int) -> Meter | None:
    """Gives watts. None where the driver or its Python package does not give them."""
    try:
        meter = partial(_amd_w, rank) if torch.version.hip else _nvidia_meter(rank)
        return meter if meter() > 0 else None
    except Exception:  # Each package has its own errors, and times are of use without power.
        return None


def _amd_w(rank: int) -> float:
    # torch documents milliwatts, but on ROCm it passes on amdsmi's watts, or 0 if there are none.
    return float(torch.cuda.power_draw(rank)) or nan


def _nvidia_meter(rank: int) -> Meter:
    """NVML's usual reading, which torch gives, is a mean over the last second on newer GPUs."""
    import pynvml

    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(rank).uuid}")

    def watts() -> float:
        (field,) = pynvml.nvmlDeviceGetFieldValues(gpu, [pynvml.NVML_FI_DEV_POWER_INSTANT])
        return field.value.uiVal / 1e3 if field.nvmlReturn == pynvml.NVML_SUCCESS else nan

    return watts
