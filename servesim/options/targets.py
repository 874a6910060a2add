"""What a deployment is judged by: latency limits, and the price of its GPUs."""

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Self

from servesim.errors import InputError, unknown
from servesim.options.base import Options, option, options

Price = float | str | Sequence[str] | None
"""`--price` as a Python argument."""

_target = partial(option, panel="Limits and price")


@options
class Slo(Options):
    """A request meets it if it completes within both limits. One token alone has no TPOT."""

    ttft_ms: float | None = _target(None, help="The limit on time to first token.", gt=0)
    tpot_ms: float | None = _target(None, help="The limit on time per output token.", gt=0)

    @property
    def has_limits(self) -> bool:
        return bool(self.ttft_ms or self.tpot_ms)


@options
class Targets(Slo):
    price: tuple[str, ...] = _target(
        (), help="Per GPU-hour: 3.5, or h200=3.5 for each kind of GPU. Adds the cost per token."
    )

    @classmethod
    def of(cls, ttft_ms: float | None, tpot_ms: float | None, price: Price) -> Self:
        given = {"ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "price": () if price is None else price}
        return cls.taken_from(given)

    def prices_of(self, gpus: Sequence[str]) -> dict[str, float]:
        """Per GPU-hour, for each of `gpus` as it was typed. Empty if no price is given."""
        typed = {gpu.lower(): gpu for gpu in gpus}
        prices: dict[str, float] = {}
        for text in self.price:
            name, _, amount = (part.strip().lower() for part in text.rpartition("="))
            if not name and len(typed) > 1:
                raise InputError(f"--price {text} names no GPU. Write it as {gpus[0]}={text}.")
            name = name or next(iter(typed))
            if name not in typed:
                raise unknown("GPU in --price:", name, typed)
            if name in prices:
                raise InputError(f"--price is given twice for {typed[name]}. Keep one.")
            prices[name] = _amount(text, amount)
        if prices and (missing := sorted(typed.keys() - prices.keys())):
            raise InputError(f"There is no --price for {typed[missing[0]]}. Price every GPU.")
        return {gpu: prices[gpu.lower()] for gpu in gpus} if prices else {}


def _amount(text: str, amount: str) -> float:
    try:
        if 0 < (price := float(amount.removeprefix("$"))) < inf:
            return price
    except ValueError:
        pass
    raise InputError(f"--price is {text}: give a number above 0, as in 3.5 or h200=3.5.")
