"""Packs servesim and FlashInfer into one archive of at most 64 MiB, for an offline GPU machine.

That machine brings CUDA torch, nvcc, ninja and the usual scientific packages. There, run:
    tar xf servesim-offline.tar.xz && source servesim-offline/activate.sh
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from servesim.errors import InputError
from servesim.files.output import check_outputs, replacing

KIT = "servesim-offline"
LIMIT_MIB = 64
ROOT = Path(__file__).parents[1]
PROJECT = ["servesim", "kernels", "model_specs", "traces", "scripts", "benchmarks"]
NOTICES = ["LICENSE", "NOTICE"]
FLASHINFER = "flashinfer-python==0.7.8.post1"
"""Packed without its dependencies, of which most serve back ends that cannot work offline."""
PACKAGES = ["apache-tvm-ffi<0.2", "portalocker", "pydantic", "simpy"]
GLIBC_MINORS = range(17, 36)


def fetch(site: Path, python: str, machine: str, *arguments: str) -> None:
    """Unpack wheels for the other machine. Unpacked, FlashInfer compresses to a third."""
    platforms = [f"manylinux_2_{minor}" for minor in GLIBC_MINORS] + ["manylinux2014"]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--upgrade"]
    command += ["--target", str(site), "--only-binary=:all:", "--python-version", python]
    command += ["--no-warn-conflicts"]  # It would compare with this machine's packages.
    command += [f"--platform={platform}_{machine}" for platform in platforms]
    subprocess.run([*command, *arguments], check=True)


def pack(arguments: argparse.Namespace, scratch: Path) -> float:
    """Write the archive, and return its size in MiB."""
    kit, target = scratch / KIT, (arguments.python, arguments.machine)
    fetch(kit / "site", *target, *PACKAGES)
    fetch(kit / "site", *target, "--no-deps", FLASHINFER, *arguments.also)
    shutil.copy(ROOT / "scripts" / "activate.sh", kit)
    for name in [] if arguments.without_project else PROJECT:
        shutil.copytree(ROOT / name, kit / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in NOTICES:
        shutil.copy(ROOT / name, kit)
    with replacing(arguments.output) as draft:
        # In name order, the generated kernels that are nearly alike lie side by side.
        tar = ["tar", "--sort=name", "-I", "xz -3 -T0", "-cf", str(draft), "-C", str(scratch), KIT]
        subprocess.run(tar, check=True)
        size_mib = draft.stat().st_size / 2**20
        if size_mib > LIMIT_MIB:
            raise InputError(f"The archive takes {size_mib:.1f} MiB. Give less with --also.")
    return size_mib


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=Path(f"{KIT}.tar.xz"))
    parser.add_argument("--python", default="3.12", help="the other machine's version")
    parser.add_argument("--machine", default="x86_64", help="its processor")
    parser.add_argument("--also", nargs="+", default=[], help="more packages that it lacks")
    parser.add_argument("--without-project", action="store_true", help="if it has a checkout")
    arguments = parser.parse_args()
    try:
        check_outputs([arguments.output])
        with TemporaryDirectory() as scratch:
            print(f"{arguments.output}: {pack(arguments, Path(scratch)):.1f} of {LIMIT_MIB} MiB")
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
    except subprocess.CalledProcessError as error:
        parser.exit(2, f"error: {' '.join(error.cmd[:4])} failed, as it says above.\n")


if __name__ == "__main__":
    main()
