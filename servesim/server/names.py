"""The names by which requests ask for the model and its LoRA adapters."""

import re
from dataclasses import dataclass
from http import HTTPStatus

from servesim.deployment.spec import DeploymentSpec
from servesim.errors import InputError
from servesim.options.server import Server
from servesim.options.serving import Serving
from servesim.server.protocol import ApiError

BASE_MODEL = -1


@dataclass(frozen=True)
class ModelNames:
    served: tuple[str, ...]
    """Those that are listed. Replies and metrics carry the first."""
    aliases: tuple[str, ...]
    """Others that are accepted."""
    adapters: tuple[str, ...]
    checkpoints: tuple[str, ...]
    """The folders and hub ids that may hold the model's tokenizer."""

    def adapter_of(self, name: str | None) -> int:
        if not name or name in self.served or name in self.aliases:
            return BASE_MODEL
        if name in self.adapters:
            return self.adapters.index(name)
        valid = ", ".join(self.served + self.adapters)
        message = f"The model `{name:.256}` does not exist. Valid aliases: {valid}."
        raise ApiError(HTTPStatus.NOT_FOUND, message, "NotFoundError", "model")

    def name_of(self, adapter: int) -> str:
        return self.served[0] if adapter == BASE_MODEL else self.adapters[adapter]


def model_names(server: Server, spec: DeploymentSpec, serving: Serving) -> ModelNames:
    """As in vLLM, a served name replaces the checkpoint's. A pasted command's names hold too."""
    stated = _stated_in(server) if server.command else {}
    own = (*stated.get("checkpoint", ()), spec.model_source, *spec.model.hub_ids)
    served = serving.served_model_name or stated.get("served-model-name")
    modules = serving.lora_modules or stated.get("lora-modules") or stated.get("lora-paths", ())
    adapters = tuple(dict.fromkeys(map(_adapter_name, modules)))
    names = ModelNames(served or own[:1], () if served else own, adapters, own)
    if taken := {*adapters} & {*names.served, *names.aliases}:
        raise InputError(f"The adapter '{taken.pop()}' has the model's name. Give it another.")
    return names


def _adapter_name(module: str) -> str:
    """The engines take NAME=PATH, or a JSON object."""
    named = re.search(r'"(?:lora_)?name"\s*:\s*"([^"]+)"', module)
    return named[1] if named else module.partition("=")[0]


def _stated_in(server: Server) -> dict[str, tuple[str, ...]]:
    from servesim.frameworks.arguments import is_unknown
    from servesim.frameworks.script import Script

    assert server.command
    script = Script(server.command)
    values = script.commands[-1].args.values | {"checkpoint": script.checkpoint}
    stated = {}
    for flag in ("checkpoint", "served-model-name", "lora-modules", "lora-paths"):
        words = value if isinstance(value := values.get(flag), list) else [value]
        stated[flag] = tuple(w for w in words if w and isinstance(w, str) and not is_unknown(w))
    return stated
