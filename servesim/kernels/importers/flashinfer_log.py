"""Reads what FlashInfer's benchmark prints with `-v` or `-vv`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from servesim.errors import InputError
from servesim.kernels.importers.flashinfer_cases import (
    QUARTILES_PER_DEVIATION,
    Arguments,
    Unsupported,
    arguments_of,
    with_flops,
)
from servesim.kernels.importers.imported_file import ImportedFile, ImportedRow
from servesim.ops import Moe, Op, PrefillAttention

ROUNDING = 0.0005
"""The log prints three decimals."""

_MAX_LINE = 2**14
_NUMBER = r"(\d{1,12}\.\d{1,20})"
_PERF = re.compile(
    rf"\[PERF\] +(\S{{1,80}}?) *:: median time {_NUMBER} ms; std {_NUMBER} ms; "
    rf"achieved tflops {_NUMBER} TFLOPs/sec; achieved tb_per_sec {_NUMBER} TB/sec"
)
# Newer versions print enums, so the arguments are not all Python literals.
_ARGUMENT = re.compile(r"""\b(\w{1,60})=('[^']*'|"[^"]*"|\[[^\[\]]*\]|[^,)]*)""")
_MISMATCH = re.compile(r"mismatch (?:between backends \S+ and|from backend) ([\w-]+)")


class Perf(NamedTuple):
    backend: str
    median_ms: float
    std_ms: float
    tflops: float


@dataclass
class Section:
    """The lines of one case."""

    start: int
    arguments: str = ""
    lines: list[str] = field(default_factory=list)
    running: bool = False
    last: bool = False

    def first(self, pattern: str) -> str:
        found = re.search(pattern, "\n".join(self.lines))
        return found[1] if found else ""


def read_log(text: str, imported: ImportedFile) -> None:
    results: list[ImportedRow] = []
    for section in _sections(text, imported):
        rows = [line for line in section.lines if "[PERF]" in line]
        if not (rows or section.arguments):
            continue
        imported.cases += 1
        imported.rows += len(rows)
        try:
            arguments, op, perfs = _parse(section, rows)
        except Unsupported as reason:
            imported.drop(str(reason), len(rows))
        except InputError as error:
            imported.drop("an incomplete case", len(rows))
            routine = re.match(r"routine='(\w{1,60})'", section.arguments)
            name = f" ({routine[1]})" if routine else ""
            imported.notes.append(f"Left out the case at line {section.start}{name}: {error}")
        else:
            results += _results(section, arguments, op, perfs, imported)
    imported.keep_rows(results)


def _sections(text: str, imported: ImportedFile) -> Iterator[Section]:
    section = Section(1)
    for number, whole_line in enumerate(text.splitlines(), 1):
        line = whole_line[:_MAX_LINE].rstrip()
        starts_running = "] Running test" in line
        if "[INFO] args" in line or (starts_running and section.running):
            yield section
            section = Section(number, line.partition("Namespace(")[2])
        section.running |= starts_running
        section.lines.append(line)
        if "[ERROR] Error running test" in line:
            imported.notes.append(
                f"A case failed at line {number}: {line.partition('test:')[2][:100]}"
            )
    section.last = True
    yield section


def _parse(section: Section, rows: list[str]) -> tuple[Arguments, Op, list[Perf]]:
    if not section.arguments:
        raise InputError("it has no 'args =' line. Run the benchmark with -vv.")
    if not section.arguments.endswith(")"):
        raise InputError("its 'args =' line is cut off.")
    arguments = arguments_of({k: _value(v) for k, v in _ARGUMENT.findall(section.arguments)})
    op = arguments.op()
    found = [_PERF.search(row) for row in rows]
    perfs = [Perf(m[1], float(m[2]), float(m[3]), float(m[4])) for m in found if m]
    if not rows:
        raise InputError("it has no result.")
    # A back end that is still to come may be the fastest, so part of a case is not imported.
    skipped = sum("skipping" in line.lower() for line in section.lines)
    expected = 1 if isinstance(op, Moe) else len(arguments.backends) - skipped
    if len(perfs) < len(rows) or (section.last and len(perfs) < expected):
        raise InputError("its results are cut off.")
    return arguments, op, perfs


def _value(text: str) -> Any:
    if text.startswith("["):
        return re.findall(r"[\w-]+", text)
    return None if text == "None" else text.strip("'\"")


def _results(
    section: Section, arguments: Arguments, op: Op, perfs: list[Perf], imported: ImportedFile
) -> Iterator[ImportedRow]:
    device = section.first(r"gpu_name = '([^'\n]*)'").replace("_", " ")
    gpu = imported.gpu_for(device)
    version = section.first(r"FlashInfer version: (\S+)")
    provenance = f"{imported.path.name}; FlashInfer {version}".strip() + f"; {device or gpu.name}"
    flops = _counted_flops(section, arguments, op)
    if arguments.has_random_lengths():
        slowest = max(perfs, key=lambda perf: perf.median_ms)
        op = with_flops(op, flops or slowest.tflops * slowest.median_ms * 1e9)
    wrong = _MISMATCH.findall("\n".join(section.lines))
    for perf in perfs:
        backend = _full_name(perf.backend, arguments)
        kernel, eager = arguments.kernel_name(backend), arguments.ran_eagerly(backend)
        result = ImportedRow(gpu, op, kernel, provenance, eager)
        if backend.removesuffix("_autotune") in wrong:
            yield result._replace(failure="its output differs from the reference back end's")
            continue
        median_ms = _precise_ms(perf, flops, imported)
        spread = QUARTILES_PER_DEVIATION * perf.std_ms / max(median_ms, ROUNDING)
        yield result._replace(seconds=median_ms / 1e3, spread=spread)


def _counted_flops(section: Section, arguments: Arguments, op: Op) -> float:
    """The work behind the printed TFLOP/s, or 0 if the log does not give the random lengths."""
    if isinstance(op, Moe):  # The benchmark counts the whole layer's work, even on one rank.
        return op.flops * op.ep * arguments.intermediate_size / op.width
    if not arguments.has_random_lengths():
        return op.flops
    side = "q" if isinstance(op, PrefillAttention) else "kv"
    printed = section.first(rf"actual_seq_lens_{side}\.flatten\(\) = tensor\(\[([\d,\s]*)\]")
    lengths = re.findall(r"\d{1,10}", printed)
    if len(lengths) != arguments.batch_size:
        return 0
    return sum(op.at(1, int(length)).flops for length in lengths)


def _precise_ms(perf: Perf, flops: float, imported: ImportedFile) -> float:
    """A short time has one or two digits, where its TFLOP/s have up to six."""
    if not flops or perf.tflops <= perf.median_ms:
        return perf.median_ms
    recovered_ms = flops / perf.tflops / 1e9
    if abs(recovered_ms - perf.median_ms) > 1.01 * ROUNDING * (1 + recovered_ms / perf.tflops):
        imported.ledger.suspect[
            "its TFLOP/s do not match its time, so the rounded time is used"
        ] += 1
        return perf.median_ms
    return recovered_ms


def _full_name(printed: str, arguments: Arguments) -> str:
    """Older versions cut the names of back ends at 15 characters."""
    if len(printed) != 15:
        return printed
    listed = arguments.backends or (printed.partition("_")[0],)
    names = (name + suffix for suffix in ("", "_autotune") for name in listed)
    return next((name for name in names if name.startswith(printed)), printed)
