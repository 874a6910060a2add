"""Reads the output of nccl-tests: `all_reduce_perf` and its siblings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from servesim import ops
from servesim.errors import InputError
from servesim.files.columns import column_key
from servesim.hardware.gpu import Gpu
from servesim.kernels.importers.imported_file import ImportedFile, ImportedRow, has_spec

TESTS: dict[str, type[ops.Collective] | None] = {
    "all_reduce": ops.AllReduce,
    "reduce_scatter": ops.ReduceScatter,
    "all_gather": ops.AllGather,
    "alltoall": ops.AllToAll,
    "sendrecv": None,
}
"""The tests without a root rank, and the op that each times."""

_MAX_LINE = 1024
_LAUNCHER_TAG = re.compile(r"^(\[\d+,\d+\]<stdout>:|\s*\d+:(?=\s))")  # From mpirun and srun.
_RANK = re.compile(
    r"Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device\s+\d+\s+\[\S*\]\s*(.*)"
)
_ROW_START = re.compile(r"\s*\d+\s+\d+\s+[a-z]")
_NUMBER = r"\d+(?:\.\d+)?(?:e[+-]\d\d)?"
_ROW = re.compile(
    r"\s*(?P<size>\d{1,18})\s+\d+\s+[a-z]\w*(?:\s+(?P<redop>[a-z]+))?(?:\s+(?P<root>-?\d{1,9}))?"
    rf"\s+(?P<us>{_NUMBER})\s+(?P<algbw>{_NUMBER})\s+(?P<busbw>{_NUMBER})\s+(?P<wrong>\S+)"
    rf"(?:\s+{_NUMBER}){{3}}\s+\S"
)


class NcclRow(NamedTuple):
    size_bytes: int
    seconds: float
    bus_factor: float
    reduces: bool
    rooted: bool
    wrong: bool


@dataclass
class NcclRun:
    test: str = ""
    version: str = ""
    eager: bool = True
    """Only `-G` replays a graph, and only versions that print its count say so."""
    hosts: dict[str, str] = field(default_factory=dict)
    """By rank."""
    devices: set[str] = field(default_factory=set)
    rows: list[NcclRow] = field(default_factory=list)


def read_nccl(text: str, imported: ImportedFile) -> None:
    imported.keep_rows(row for run in _runs(text, imported) for row in _usable_rows(run, imported))


def _usable_rows(run: NcclRun, imported: ImportedFile) -> Iterator[ImportedRow]:
    if not run.hosts:
        raise InputError(f"{imported.path} has no 'Rank' lines. Keep the output's header.")
    if len(run.devices) > 1:
        raise InputError(f"{imported.path} mixes GPUs: {', '.join(sorted(run.devices))}.")
    device, ranks = run.devices.pop(), len(run.hosts)
    gpu, op_type = imported.gpu_for(device), _op_of(run, imported)
    provenance = f"{imported.path.name}; NCCL {run.version}".strip() + f"; {device}"
    if op_type is None or ranks == 1:
        imported.drop("a test that is none of servesim's collectives", len(run.rows))
        return
    fills_nodes = _fills_nodes(run, gpu, imported)
    for row in run.rows:
        if not fills_nodes:
            imported.drop("its ranks span nodes that they do not fill, unlike a simulated replica")
        elif not row.size_bytes or row.wrong:
            imported.drop("a wrong output" if row.size_bytes else "an empty message")
        else:
            op = op_type(row.size_bytes, ranks)
            yield ImportedRow(gpu, op, "NCCL", provenance, run.eager, row.seconds, engine="nccl")


def _runs(text: str, imported: ImportedFile) -> Iterator[NcclRun]:
    """A file may hold several runs, one after another."""
    run = NcclRun()
    for number, whole_line in enumerate(text.splitlines(), 1):
        line = _LAUNCHER_TAG.sub("", whole_line[:_MAX_LINE]).rstrip()
        if run.rows and re.search(r"test starting|nThread|Using devices", line):
            yield run
            run = NcclRun()
        if test := re.search(r"test starting: (\w+)_perf", line):
            run.test = test[1]
        elif launches := re.search(r"nThread\b.* graph: (\d+)", line):
            run.eager = int(launches[1]) == 0
        elif version := re.search(r"NCCL version (\S+)", line):
            run.version = version[1]
        elif (rank := _RANK.search(line)) and rank[2] in (None, "0"):
            run.hosts[rank[1]] = rank[3]
            run.devices.add(rank[4])
        elif row := _ROW.match(line):
            imported.rows += 1
            run.rows.append(_row(row))
        elif _ROW_START.match(line):
            imported.rows += 1
            imported.drop_cut_off(number)
    if run.rows:
        yield run


def _row(cells: re.Match[str]) -> NcclRow:
    """The out-of-place figures, which come first."""
    return NcclRow(
        size_bytes=int(cells["size"]),
        seconds=float(cells["us"]) / 1e6,
        bus_factor=float(cells["busbw"]) / (float(cells["algbw"]) or float("nan")),
        reduces=cells["redop"] not in (None, "none"),
        rooted=int(cells["root"] or -1) >= 0,
        # The older layout prints the largest rounding error here, not a count of wrong values.
        wrong=bool(re.fullmatch(r"[1-9]\d*", cells["wrong"])),
    )


def _op_of(run: NcclRun, imported: ImportedFile) -> type[ops.Collective] | None:
    """Only new versions name the test. Otherwise its ratio of busbw to algbw narrows it down."""
    largest, share = max(run.rows), 1 - 1 / len(run.hosts)
    if run.test or largest.rooted:
        return TESTS.get(run.test)
    factors = {"all_reduce": 2 * share, "reduce_scatter": share}
    if not largest.reduces:
        factors = {"all_gather": share, "alltoall": share}
    factors |= {"sendrecv": 1}
    gaps = {test: abs(factor - largest.bus_factor) for test, factor in factors.items()}
    fitting = [test for test, gap in gaps.items() if not gap > min(gaps.values())]
    named = [test for test in fitting if column_key(test) in column_key(imported.path.stem)]
    # On two ranks an all-reduce prints the same columns as the far rarer sendrecv.
    tests = named or [test for test in fitting if test != "sendrecv"] or fitting
    if len(tests) > 1:
        raise InputError(
            f"{imported.path} does not say whether it timed {' or '.join(tests)}. "
            "Put that in the file's name."
        )
    return TESTS[tests[0]]


def _fills_nodes(run: NcclRun, gpu: Gpu, imported: ImportedFile) -> bool:
    """Whether the ranks lay as a simulation assumes: on as few nodes as can hold them."""
    ranks, hosts = len(run.hosts), len(set(run.hosts.values()))
    if hosts > 1 and not has_spec(gpu):
        imported.note(f"It ran across nodes: set link_domain to {ranks // hosts} in that spec.")
    rack_wide_link = gpu.link_domain > gpu.gpus_per_node
    return hosts == 1 or rack_wide_link or ranks == hosts * gpu.gpus_per_node
