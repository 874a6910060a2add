"""What the drivers share. They run in the engines' venv, and import nothing of servesim.

A driver is called as `DRIVER CASES TRACES`, and writes a line of JSON for each line that it reads.
"""

import json
import os
import sys
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import MagicMock

STEP_MS = 10
VOCABULARY = 1000
MOST_TURNS = 20_000
"""Of an engine's loop in one run, so that a run that is stuck fails."""

# Neither engine may report its use, or probe the network for its own address.
os.environ.update(HF_HUB_OFFLINE="1", VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1")
os.environ.update(VLLM_HOST_IP="127.0.0.1", SGLANG_HOST_IP="127.0.0.1")
_MODELS = TemporaryDirectory()


class Trace:
    def __init__(self, case):
        self.now_ms = 0.0
        self.steps = []
        """For each step, (request, tokens computed before, tokens in the step) of its members."""
        self.finish_ms = [None] * len(case["requests"])


class _MockImporter:
    def __init__(self, packages):
        self.packages = packages

    def find_spec(self, name, path=None, target=None):
        wanted = any(name == each or name.startswith(each + ".") for each in self.packages)
        return ModuleSpec(name, self, is_package=True) if wanted else None

    def create_module(self, spec):
        return MagicMock(__name__=spec.name, __spec__=spec, __path__=[], __version__="3.0.0")

    def exec_module(self, module):
        """A mock has no code to run."""


def mock_packages(*packages):
    """Let GPU libraries that are missing, or cannot load, be imported."""
    sys.meta_path.insert(0, _MockImporter(packages))


def prompt_ids(number, request):
    """A request is (arrival in ms, prompt, output), and then perhaps (prefix, its tokens)."""
    _, prompt, _, prefix, shared = [*request, 0, 0][:5]
    return [10 + prefix] * shared + [100 + number] * (prompt - shared)


@cache
def tiny_model(context):
    """A folder with the config of a one-layer Llama."""
    folder = Path(_MODELS.name, str(context))
    folder.mkdir()
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "max_position_embeddings": context,
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def main(serve):
    cases, traces = map(Path, sys.argv[1:])
    with traces.open("w") as out:
        for line in cases.read_text().splitlines():
            trace = serve(json.loads(line))
            print(
                json.dumps({"steps": trace.steps, "finish_ms": trace.finish_ms}),
                file=out,
                flush=True,
            )
