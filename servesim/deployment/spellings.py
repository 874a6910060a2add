"""From vLLM's spellings of options to ours."""

from collections.abc import Mapping
from typing import Any

from servesim.errors import InputError
from servesim.model.spec import ModelSpec
from servesim.options.base import flag

Values = dict[str, Any]


def data_parallel_option(model: ModelSpec) -> str:
    return "attention_dp" if model.has_experts else "replicas"


def respelled(given: Mapping[str, Any], model: ModelSpec) -> Values:
    """All but `enable_expert_parallel`, which needs the final layout."""
    values = dict(given)
    if values.pop("enforce_eager", None):
        if values.get("graph_max_batch"):
            raise InputError("--enforce-eager is --graph-max-batch 0. Give one of them.")
        values["graph_max_batch"] = 0
    if size := values.pop("data_parallel_size", None):
        name = data_parallel_option(model)
        if values.get(name, 1) not in (1, size, (size,)):
            raise InputError(f"--data-parallel-size is {flag(name)} here. Give one of them.")
        values[name] = size
    if values.get("enable_expert_parallel") and not model.has_experts:
        raise InputError(
            f"--enable-expert-parallel does not apply to {model.name}, which has no experts."
        )
    return values


def with_ep_sizes(given: Mapping[str, Any]) -> Values:
    """With `enable_expert_parallel` as a size for each pool."""
    values = dict(given)
    if values.pop("enable_expert_parallel", None):
        tp, ranks = values.get("tp", 1), values.get("attention_dp", 1)
        values["ep"] = tp * ranks
        if values.keys() & {"prefill_tp", "prefill_attention_dp"}:
            gpus = values.get("prefill_tp", tp) * values.get("prefill_attention_dp", ranks)
            values.setdefault("prefill_ep", gpus)
    return values
