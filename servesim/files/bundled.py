"""Where the data that ships with servesim lies."""

from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the data inside the package; a checkout keeps it beside the package.
_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

MODEL_SPECS = _DATA / "model_specs"
GPU_SPECS = _DATA / "kernels" / "gpus"
KERNEL_TABLES = _DATA / "kernels" / "tables"
TRACES = _DATA / "traces"


@cache
def bundled(folder: Path) -> dict[str, Path]:
    """The specs or traces in one of those folders, by name."""
    files = sorted(file for file in folder.iterdir() if file.suffix in (".yaml", ".csv"))
    return {file.stem: file for file in files}
