"""The user's traffic at any rate and for any length of time."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from servesim.errors import InputError
from servesim.options.search import MIN_REQUESTS
from servesim.options.traffic import Traffic
from servesim.workload.images import Encoder
from servesim.workload.load import read_traffic, reshape
from servesim.workload.prefixes import reusable_tokens
from servesim.workload.requests import Workload
from servesim.workload.trace import Trace, select


@dataclass(frozen=True)
class TypicalRequest:
    """The typical request, in tokens."""

    prompt: float
    reusable: float
    """The part of the prompt that a perfect prefix cache would hold."""
    output: float
    running_output: float
    """The mean output of the requests in a batch, where long ones stay longer."""
    context: float
    """Their mean length so far."""
    limit_prompt: float
    """The uncached prompt at the percentile that must meet the limits."""
    longest_prompt: int
    turns: float
    think_s: float

    @classmethod
    def of(cls, workload: Workload, percentile: float) -> "TypicalRequest":
        prompts, outputs = workload.input_tokens, np.maximum(workload.output_tokens, 1)
        reusable, turns = reusable_tokens(workload), workload.dependencies
        return cls(
            prompt=max(1, float(prompts.mean())),
            reusable=float(reusable.mean()),
            output=float(outputs.mean()),
            running_output=float(np.average(outputs, weights=outputs)),
            context=float(np.average(prompts + outputs / 2, weights=outputs)),
            limit_prompt=float(np.percentile(prompts - reusable, percentile)),
            longest_prompt=int(prompts.max()),
            turns=len(workload) / len(workload.openers),
            think_s=float(turns.think_s.mean()) if turns else 0,
        )


class Load:
    def __init__(self, traffic: Traffic, percentile: float, encoder: Encoder | None = None) -> None:
        traffic.refuse("concurrency", because="to compare, whose load is a rate")
        self._traffic, self._percentile, self._encoder = traffic, percentile, encoder
        self._trace = None if traffic.trace is None else read_traffic(self.traffic(1), encoder)
        requests = None if self._trace else traffic.num_requests or MIN_REQUESTS
        self._sample = self.workload(self.traffic(1, requests))
        if self._sample.concurrency:
            raise InputError(
                f"{traffic.trace} is a closed loop of {self._sample.concurrency} clients, which "
                "has no rate to scale. Give its lengths with --input-len and --output-len."
            )
        if self._sample.request_rate is None:
            raise InputError("The load has a single request or chat, and so no rate. Give more.")

    @cached_property
    def lengths(self) -> TypicalRequest:
        return TypicalRequest.of(self._sample, self._percentile)

    @property
    def least_requests(self) -> int:
        """In a full run: the whole trace, or as many as the user asked for."""
        return len(self._sample)

    @property
    def has_images(self) -> bool:
        return self._sample.images is not None

    def describe(self) -> str:
        if self._trace is None:
            return "Load: generated, at each candidate's rate."
        kept = select(self._trace, self._traffic)
        return f"Load: {kept.describe()}; scaled to each candidate's rate."

    def traffic(self, rate: float, requests: int | None = None) -> Traffic:
        """The options for `simulate`: so many `requests`, or enough passes of a trace for them."""
        values = vars(self._traffic) | {"request_rate": rate}
        if self._traffic.trace is None:
            values["num_requests"] = requests
        elif requests and (passes := ceil(requests / len(self._sample))) > 1:
            if values["num_requests"] and values["repeat"] == 1:  # Repeat only what was kept.
                values |= {"head": len(self._sample), "num_requests": None}
            elif values["num_requests"]:
                values["num_requests"] = passes * len(self._sample)
            values["repeat"] *= passes
        return Traffic.taken_from(values)

    def workload(self, traffic: Traffic) -> Workload:
        """Exactly what `simulate` runs for these options."""
        return reshape(self._trace or read_traffic(traffic, self._encoder), traffic).workload

    def lasting(self, rate: float, requests: int, every: int = 1) -> Workload:
        """This many requests, of which one in `every` is kept. A trace starts over as needed."""
        whole = self.workload(self.traffic(rate, requests))
        return Trace(whole, "").take(np.arange(0, requests, every)).workload
