"""Rotary position embedding. It changes no step's cost, but takes memory and sets the context."""

from pydantic import PositiveFloat, PositiveInt

from servesim.files.documents import Spec


class RotaryTable(Spec):
    """The cosines and sines that every rank holds for all positions."""

    positions: PositiveInt
    width: PositiveInt
    value_bytes: PositiveInt = 2

    @property
    def size_bytes(self) -> int:
        return self.positions * self.width * self.value_bytes


class RopeScaling(Spec):
    """As a `config.json` states it. Frameworks differ in what context they make of it."""

    type: str
    factor: PositiveFloat = 1
    original_context: PositiveInt | None = None
    in_context: bool = False
    """Whether the model's context already counts the factor, and vLLM knows that."""
