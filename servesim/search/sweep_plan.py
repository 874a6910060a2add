"""The runs of a sweep, each checked before any of them starts."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from servesim.deployment.spec import DeploymentSpec, input_files, resolve
from servesim.errors import InputError
from servesim.options.base import DoesNotApply, flag
from servesim.options.server import Server
from servesim.options.sweep import Varied, word_for
from servesim.options.targets import Targets
from servesim.options.traffic import Traffic


@dataclass(frozen=True)
class Point:
    """One run: what `simulate` would be given."""

    server: Server
    traffic: Traffic
    targets: Targets
    spec: DeploymentSpec
    left_out: Mapping[str, str]
    """The options that do not apply to this run, each with the sentence that says so."""

    @property
    def command(self) -> str:
        groups = (self.server, self.traffic, self.targets)
        return shlex.join(["servesim", "simulate", *(w for g in groups for w in g.arguments())])


class Plan:
    """A flag that applies to some runs only is left out of the others.

    A combination of values may be impossible, but each value and each flag must work in some run.
    """

    def __init__(self, flags: Mapping[str, Any], varied: Sequence[Varied]) -> None:
        self.varied = varied
        self._resolve = cache(resolve)
        self.values = list(product(*(each.values for each in varied)))
        self.points = [self._point(flags, values) for values in self.values]
        self._refuse_impossible_values()
        self._refuse_idle_flags(flags)
        self._share_out_prices()

    @property
    def possible(self) -> list[Point]:
        return [point for point in self.points if isinstance(point, Point)]

    def files(self) -> list[Path]:
        """The user's files that the runs read."""
        servers = dict.fromkeys(point.server for point in self.possible)
        named = [file for server in servers for file in input_files(server)]
        loads = dict.fromkeys(point.traffic for point in self.possible)
        named += [file for load in loads for file in load.files]
        return [file for file in dict.fromkeys(named) if file.is_file()]

    def notes(self) -> Iterator[str]:
        runs = Counter(text for point in self.possible for text in point.left_out.values())
        for sentence, count in runs.items():
            yield f"{sentence} It is left out of {count:,} of the {len(self.points):,} runs."

    def _point(self, flags: Mapping[str, Any], values: Sequence[Any]) -> Point | InputError:
        own = {each.name: value for each, value in zip(self.varied, values, strict=True)}
        given = {name: value for name, value in {**flags, **own}.items() if value is not None}
        left_out: dict[str, str] = {}
        while True:
            try:
                server, traffic = Server.taken_from(given), Traffic.taken_from(given)
                targets = Targets.taken_from(given)
                return Point(server, traffic, targets, self._resolve(server), left_out)
            except DoesNotApply as error:
                if (name := error.args[0]) not in given:
                    return error
                left_out[name] = str(error)
                del given[name]
            except InputError as error:
                return error

    def _refuse_impossible_values(self) -> None:
        errors = [point for point in self.points if isinstance(point, InputError)]
        if not self.possible and len({*map(str, errors)}) == 1:
            raise errors[0]
        for place, each in enumerate(self.varied):
            by_value: defaultdict[str, list[Point | InputError]] = defaultdict(list)
            for values, point in zip(self.values, self.points, strict=True):
                by_value[word_for(values[place])].append(point)
            for value, points in by_value.items():
                if not any(isinstance(point, Point) for point in points):
                    raise InputError(f"With {flag(each.column)} {value}: {points[0]}")

    def _refuse_idle_flags(self, flags: Mapping[str, Any]) -> None:
        places = {each.name: place for place, each in enumerate(self.varied)}
        for name in (*flags, *places):
            given_to = [
                point
                for values, point in zip(self.values, self.points, strict=True)
                if isinstance(point, Point)
                and not (name in places and values[places[name]] is None)
            ]
            if given_to and all(name in point.left_out for point in given_to):
                raise InputError(given_to[0].left_out[name])

    def _share_out_prices(self) -> None:
        """`--price` names the GPUs of all runs, and each run keeps the prices of its own."""
        price_is_varied = any(each.name == "price" for each in self.varied)
        every_gpu = list(dict.fromkeys(gpu for point in self.possible for gpu in _gpus(point)))
        for place, point in enumerate(self.points):
            if isinstance(point, Point) and point.targets.price:
                prices = point.targets.prices_of(_gpus(point) if price_is_varied else every_gpu)
                own = tuple(f"{gpu}={prices[gpu]}" for gpu in _gpus(point))
                self.points[place] = replace(point, targets=replace(point.targets, price=own))


def _gpus(point: Point) -> list[str]:
    return list({pool.gpu_source.lower(): pool.gpu_source for pool in point.spec.pools}.values())
