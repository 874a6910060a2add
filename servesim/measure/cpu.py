"""Facts of the local CPU, which no spec holds."""

import platform
from functools import cache
from pathlib import Path


@cache
def cpu_model() -> str:
    model, info = f"{platform.machine()} {platform.processor()}".strip(), Path("/proc/cpuinfo")
    if not info.exists():
        return model
    lines = (line.partition(":") for line in info.read_text().partition("\n\n")[0].splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    # A cloud gives one name to several generations, which the model number tells apart.
    return f"{facts.get('model name', model)} (model {facts.get('model') or facts.get('CPU part')})"


@cache
def last_level_cache_bytes() -> int:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return 1024 * max((int(size.read_text().strip("K\n")) for size in sizes), default=2**15)
