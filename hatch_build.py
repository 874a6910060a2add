"""Compiles the simulator's hot modules into a wheel with mypyc, where there is a C compiler.

They give the same results as plain Python. `SERVESIM_COMPILE=0` leaves them plain, and
`SERVESIM_COMPILE=1` makes a failure to compile an error. An editable install is never compiled.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ENGINE = (
    *("adapters", "blocks", "cache", "checkpoints", "core", "cost", "decodes", "disaggregation"),
    *("fetching", "kv", "limits", "log", "queues", "rank", "replay", "replicas", "request"),
    *("routers", "scaling", "scheduler", "simulator", "skipping", "sums", "views"),
)
MODULES = [
    *(f"servesim/engine/{name}.py" for name in ENGINE),
    *(f"servesim/frameworks/{name}/scheduler.py" for name in ("sglang", "trtllm", "vllm")),
    "servesim/frameworks/sglang/projection.py",
    *(f"servesim/cost/{name}.py" for name in ("curves", "step")),
]
# Other modules are not read: the compiled code calls them as plain Python.
_SETUP = f"""
from mypyc.build import mypycify
from setuptools import setup
flags = ["--follow-imports=skip", "--ignore-missing-imports", "--config-file="]
modules = mypycify([*flags, *{MODULES}], opt_level="2", debug_level="0", group_name="servesim.hot")
setup(name="hot", packages=[], ext_modules=modules, script_args=["-q", "build_ext", "--inplace"])
"""


class CompileHook(BuildHookInterface):
    def initialize(self, version, build_data):
        wanted = os.environ.get("SERVESIM_COMPILE")
        self._folder = TemporaryDirectory()
        if version == "editable" or wanted == "0":
            return
        folder = Path(self._folder.name)
        shutil.copytree(Path(self.root, "servesim"), folder / "servesim")
        done = subprocess.run([sys.executable, "-c", _SETUP], cwd=folder, check=wanted == "1")
        if done.returncode:
            self.app.display_warning("servesim could not be compiled, so it runs as plain Python.")
            return
        for path in (folder / "servesim").rglob("*"):
            if path.suffix in (".so", ".pyd"):
                build_data["force_include"][str(path)] = path.relative_to(folder).as_posix()
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
