"""Run with `python -m benchmarks.speed` in a checkout. It exits with 1 if a target is missed."""

import argparse
import compileall
import sys
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.parts import OPT_IN, PARTS, Given
from benchmarks.speed.rows import Row

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def main() -> int:
    usual = [name for name in PARTS if name not in OPT_IN]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Of {', '.join(PARTS)}. Default: all but week.")
    parser.add_argument("--peer", type=Path, default=SHARED / "tools" / "peer_replay.sh")
    parser.add_argument("--traces", type=Path, default=SHARED / "traces")
    parser.add_argument("--baseline", type=Path, help="A checkout of 823d3c5, for the warm run.")
    parser.add_argument("--no-peer", action="store_true", help="Skip the peer and its targets.")
    parser.add_argument("--only", default="", help="Only features and commands with this text.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    for name in ("peer", "traces", "baseline"):
        if (path := getattr(options, name)) != parser.get_default(name) and not path.exists():
            parser.error(f"{path} does not exist")
    has_peer = options.peer.exists() and not options.no_peer
    peer = options.peer.resolve() if has_peer else None
    baseline = options.baseline and options.baseline.resolve()
    given = Given(peer, baseline, options.traces.resolve(), options.only)

    compileall.compile_dir(ROOT / "servesim", quiet=1)
    missed = 0
    for name in options.parts or usual:
        with TemporaryDirectory() as folder, chdir(folder):
            missed += _print_table(name, PARTS[name](given))
    print(f"\nTargets missed: {missed}")
    return int(missed > 0)


def _print_table(title: str, rows: Iterable[Row]) -> int:
    """Print each row as soon as it is measured, and return how many targets were missed."""
    print(f"\n{title:<48}{'CPU s':>8}{'MiB':>7}  Targets")
    missed = 0
    for row in rows:
        used = f"{row.usage.cpu_s:8.3f}{row.usage.peak_mib:7.0f}" if row.usage else " not measured"
        print(f"  {row.name:<46}{used}  {'; '.join(map(str, row.targets))}".rstrip(), flush=True)
        missed += sum(not target.met for target in row.targets)
    return missed


if __name__ == "__main__":
    sys.exit(main())
