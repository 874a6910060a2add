"""The time of a step: a few look-ups, whatever the number of layers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from math import floor
from typing import NamedTuple

from servesim.cost.batching import Batching
from servesim.cost.constants import Constants
from servesim.cost.curves import DecodeCurve, Line, PrefillCurve, SkimmingCurve
from servesim.cost.encoder import EncoderCost
from servesim.cost.lora import LoraCost
from servesim.cost.memo import Curve, Memo
from servesim.cost.stage import OpCall, Stage
from servesim.engine.cost import FOREVER, PS_PER_S, PS_PER_US, Batch, Span
from servesim.frameworks.graphs import Graphs, Launch
from servesim.hardware.gpu import Gpu
from servesim.kernels.borrowing import gemm_share
from servesim.kernels.roofline import roofline
from servesim.kernels.timing import Source, Timer
from servesim.model.block import AttentionWindow
from servesim.ops import Kind, Op

_CALLS_PER_PIECE = 3
"""The graph before an attention call, the cache write, and the call itself."""
_THROTTLED_GEMM_SHARE = 0.85
"""Of its peak, the most that GEMMs reach on a GPU that its power limit holds back."""

Launched = tuple[int, int, int, Batching]
"""(GPU ps that follow the tokens, all ranks' padded tokens or 0 if eager, launch ps, how)."""


class Item(NamedTuple):
    """One op of a step. `seconds` is for all `times` calls together."""

    block: str
    op: Op
    times: float
    seconds: float
    source: Source
    kernel: str


class StageCost:
    """One stage's time for a batch on each attention-DP rank.

    Ranks meet at every layer, so the fullest sets the pace. The GPU runs the kernels and idles
    for a short gap; the host launches them and keeps its books. With overlap, the step takes
    little more than the longer of the two.
    """

    def __init__(
        self,
        stage: Stage,
        gpu: Gpu,
        timer: Timer,
        constants: Constants,
        graphs: Graphs,
        overlap: bool,
        stream_interval: int,
        tiles_decodes: bool,
        acceptance_length: float,
    ) -> None:
        """`tiles_decodes`: in a step with prefills, decodes go through the prefill kernel."""
        self.stage, self._gpu, self._timer, self._constants = stage, gpu, timer, constants
        self._graphs, self._overlap = graphs, overlap
        # The annotations let mypyc keep these as machine numbers, though it reads no other module.
        self._queries: int = 1 + stage.draft_tokens
        self._ranks: int = stage.shard.attention_dp // stage.shard.context.prefill
        request_gap_us = constants.request_gap_us
        request_gap_us += constants.draft_request_us if stage.drafter else 0
        # A GPU whose GEMMs come near its peak, such as an H20, is not held back by its power limit.
        held_back = min(1.0, (1 - gemm_share(gpu)) / (1 - _THROTTLED_GEMM_SHARE))
        self._throttle: float = 1 + (constants.throttle - 1) * held_back
        self._exposed: float = constants.launch_exposed
        self._gap_ps: int = round(constants.step_gap_us * PS_PER_US)
        self._request_gap_ps: int = round(request_gap_us * PS_PER_US)
        self._host_ps: int = round(constants.host_step_us * PS_PER_US)
        self._host_request_ps: int = round(constants.host_request_us * PS_PER_US)
        self._stream_ps: int = round(constants.stream_us * PS_PER_US / stream_interval)

        windows = list(dict.fromkeys(layers.block.attention_window for layers in stage.body))
        limited = [window for window in windows if window and window.tokens]
        self.spans = [Span("chunked" if r.chunked else "capped", r.tokens) for r in limited]
        self._decodes = [
            DecodeCurve(partial(stage.decode_calls, window), self._price, acceptance_length, span)
            for span, window in enumerate([AttentionWindow(), *limited], -1)
        ]
        self._prefills: list[PrefillCurve] = [
            curve(window, partial(stage.prefill_calls, window), self._price)
            for window in windows
            for curve in [SkimmingCurve if window and window.skims else PrefillCurve]
            if window or any(stage.prefill_calls(window, 1, 1))
        ]
        self._sampling: dict[int, int] = Curve(
            lambda count: self._price(stage.sampling_calls(count))
        )
        self._encoder = EncoderCost(stage, self._price, constants.launch_us * PS_PER_US)
        self._lora = LoraCost(stage, self._price) if stage.lora_rank else None
        self._batchings = cache(partial(Batching, stage, self._price))
        # Steps that run the same kernels share their curves.
        experts = stage.shard.experts
        self._decodes_differ = experts.for_decodes != experts or stage.shard.context.prefill > 1
        self._tiled: list[tuple[int, PrefillCurve]] = [
            (limited.index(window) if window in limited else -1, curve)
            for curve in (self._prefills if tiles_decodes else ())
            if (window := curve.window) and not window.skims
        ]
        self._launch_ps = {only: self._launch_times(only) for only in (False, True)}
        self._mixed_launches: dict[int, Launched] = Memo(partial(self._launch, decodes_only=False))
        self._decode_terms: dict[int, dict[int, tuple[int, int]]] = Memo(
            lambda most: Memo(partial(self._find_decode_terms, most))
        )
        self._decode_gpu_ps: dict[int, int] = Memo(
            lambda most: self._decode_terms[most][most * self._ranks][0]
        )

    def step_ps(self, batches: Sequence[Batch], /) -> int:
        # Comparisons stand in for max(), whose calls would be a tenth of a run's time.
        tokens = total = requests = samples = most_decodes = attention_ps = encoder_ps = 0
        for batch in batches:
            decodes, chunks = batch.decodes, batch.chunks
            if not (decodes or chunks):
                continue
            if decodes > most_decodes:
                most_decodes = decodes
            own = decodes * self._queries
            for new, _ in chunks:
                own += new
            total += own
            if own > tokens:
                tokens = own
            if (own := decodes + len(chunks)) > requests:
                requests = own
            if (own := decodes + batch.prefills_done) > samples:
                samples = own
            if (own := self._attention_ps(batch)) > attention_ps:
                attention_ps = own
            if batch.encodes:
                encoder_ps = max(encoder_ps, self._encoder.ps(batch.encodes))
        # With overlap, the host starts to launch while the GPU runs the decodes' last step.
        lead_ps = self._decode_gpu_ps[most_decodes] if most_decodes and self._overlap else 0
        launch = self._mixed_launches[tokens]
        ps, floor_ps = self._terms(launch, total, requests, samples, lead_ps)
        ps += attention_ps
        if self._lora:
            ps += self._lora.ps(batches)
        return encoder_ps + (ps if ps > floor_ps else floor_ps)

    def decode_line(self, batches: Sequence[Batch], /) -> Line:
        if self._ranks == 1:
            (batch,) = batches
            most = total = batch.decodes
            ps, growth, steps = self._attention_line(batch)
        else:
            counts = [batch.decodes for batch in batches]
            most, total = max(counts), sum(counts)
            ps, growth, steps = _highest([self._attention_line(b) for b in batches if b.decodes])
        gpu_ps, floor_ps = self._decode_terms[most][total]
        ps += gpu_ps
        if self._lora:
            ps += self._lora.ps(batches)
        if ps > floor_ps and growth >= 0:
            return ps, growth, steps
        return _highest([(ps, growth, steps), (floor_ps, 0, FOREVER)])

    def itemise(self, batches: Sequence[Batch]) -> Iterator[Item]:
        """The kernels of a step. What the step takes beyond their sum is the host's."""
        counts = [b.decodes * self._queries + sum(new for new, _ in b.chunks) for b in batches]
        decodes_only = not any(batch.chunks for batch in batches)
        launch, tokens = self._graphs.launch(max(counts), decodes_only)
        total = sum(counts) if launch is Launch.EAGER else tokens * self._ranks
        samples = max(batch.decodes + batch.prefills_done for batch in batches)
        batching, slowest = (
            self._batching(tokens, decodes_only),
            max(batches, key=self._attention_ps),
        )
        if encodes := max((b.encodes for b in batches), key=self._encoder.kernels_ps):
            yield from self._items(self._encoder.calls(encodes), self._encoder.kernels_ps(encodes))
        yield from self._items(batching.token_calls(tokens), batching.tokens[tokens])
        yield from self._items(batching.expert_calls(total), batching.experts[total])
        if batching.microbatches > 1:
            kernels_ps = batching.tokens[tokens] + self._gap_ps + batching.experts[total]
            least_ps, floor_ps = self._overlapped(batching.overlapped[total], kernels_ps)
            waited_ps = max(least_ps, floor_ps - kernels_ps - self._attention_ps(slowest))
            yield from self._items(batching.expert_calls(total, overlapped=True), waited_ps)
        if count := slowest.decodes:
            contexts = (slowest.context, *slowest.span_context)
            slowdown = self._decode_ps(slowest) / max(1, self._attention_line(slowest)[0])
            for curve, context in zip(self._decodes, contexts, strict=True):
                calls = curve.calls(count, max(1, round(context / count)))
                yield from self._items(calls, round(slowdown * curve.line(slowest)[0]))
        for prefill in self._prefills if slowest.chunks else ():
            calls = prefill.calls(*prefill.equivalent(slowest.chunks))
            yield from self._items(calls, prefill.ps(slowest.chunks))
        if self._lora:
            yield from self._items(self._lora.calls(batches), self._lora.ps(batches))
        if samples:
            yield from self._items(self.stage.sampling_calls(samples), self._sampling[samples])

    def _terms(
        self, launch: Launched, total: int, requests: int, samples: int, lead_ps: int = 0
    ) -> tuple[int, int]:
        """The step takes the larger of: the first of these plus attention, and the second."""
        kernels_ps, padded_total, launch_ps, batching = launch
        launch_ps = launch_ps - lead_ps if launch_ps > lead_ps else 0
        experts_ps: int = batching.experts[padded_total or total]
        kernels_ps += experts_ps
        gpu_ps = kernels_ps + self._sampling[samples] + self._request_gap_ps * requests
        host_ps = self._host_ps + self._host_request_ps * requests
        if not self._overlap:
            gpu_ps += host_ps
        network_ps = 0
        if batching.microbatches > 1:
            transfers_ps = batching.overlapped[padded_total or total]
            least_ps, network_ps = self._overlapped(transfers_ps, kernels_ps)
            network_ps += gpu_ps - kernels_ps
            gpu_ps += least_ps
        # Host and GPU wait for each other now and then, so the shorter is not wholly hidden.
        exposed_ps = floor(self._exposed * (gpu_ps if gpu_ps < launch_ps else launch_ps))
        host_ps += launch_ps
        floor_ps = (host_ps if host_ps > network_ps else network_ps) + exposed_ps
        # The API server streams a chunk for each request, in a process of its own.
        stream_ps = self._stream_ps * requests
        return gpu_ps + exposed_ps, floor_ps if floor_ps > stream_ps else stream_ps

    def _overlapped(self, transfers_ps: int, kernels_ps: int) -> tuple[int, int]:
        """What transfers add to longer kernels, and what both take if transfers are the longer."""
        exposed = 1 - self._constants.overlap_share
        return floor(exposed * transfers_ps), transfers_ps + floor(exposed * kernels_ps)

    def _launch(self, tokens: int, decodes_only: bool) -> Launched:
        launch, tokens = self._graphs.launch(tokens, decodes_only)
        padded_total = 0 if launch is Launch.EAGER else tokens * self._ranks
        batching = self._batching(tokens, decodes_only)
        launch_ps = self._launch_ps[decodes_only][launch] * batching.microbatches
        return batching.tokens[tokens] + self._gap_ps, padded_total, launch_ps, batching

    def _batching(self, tokens: int, decodes_only: bool) -> Batching:
        experts = self.stage.shard.experts
        least = experts.overlap_from
        splits = least is not None and tokens >= (least.decode if decodes_only else least.prefill)
        return self._batchings(decodes_only and self._decodes_differ, 1 + splits)

    def _find_decode_terms(self, most: int, total: int) -> tuple[int, int]:
        launch = self._launch(most * self._queries, decodes_only=True)
        return self._terms(launch, total * self._queries, most, most)

    def _attention_line(self, batch: Batch) -> Line:
        if not self.spans:
            return self._decodes[0].line(batch)
        total_ps, total_growth, least_steps = 0, 0, FOREVER
        for curve in self._decodes:
            ps, growth, steps = curve.line(batch)
            total_ps += ps
            total_growth += growth
            if steps < least_steps:
                least_steps = steps
        return total_ps, total_growth, least_steps

    def _attention_ps(self, batch: Batch) -> int:
        ps = self._decode_ps(batch) if batch.decodes else 0
        if batch.chunks:
            for prefill in self._prefills:
                ps += prefill.ps(batch.chunks)
        return ps

    def _decode_ps(self, batch: Batch) -> int:
        ps = self._attention_line(batch)[0]
        if not (self._tiled and batch.chunks):
            return ps
        tiled_ps = 0.0
        for span, curve in self._tiled:
            tiled_ps += curve.tile_ps * (batch.context if span < 0 else batch.span_context[span])
        return max(ps, floor(tiled_ps * self._constants.mixed_attention_scale))

    def _launch_times(self, decodes_only: bool) -> dict[Launch, int]:
        stage, constants = self.stage, self._constants
        prompt = (call for curve in self._prefills for call in curve.calls(1, stage.model.context))
        attention: float = sum(call.times for call in prompt)
        rest = (*stage.token_calls(1), *stage.expert_calls(1), *stage.sampling_calls(1))
        # Their prefills take many more calls than the ops show.
        unfused = dict.fromkeys(("mla", "compressed", "block_sparse"), constants.mla_launches)
        recurrent = ("gated_delta", "kimi_delta", "mamba2")
        unfused |= dict.fromkeys(recurrent, constants.recurrent_launches)
        further: float = sum(
            unfused.get(layers.block.type, 0) * layers.count_ for layers in stage.body
        )
        further += constants.draft_launches * stage.draft_tokens if stage.drafter else 0
        launches = {
            Launch.GRAPH: 0,
            Launch.PIECEWISE: _CALLS_PER_PIECE * attention,
            Launch.EAGER: attention
            + sum(call.times for call in rest)
            + (0 if decodes_only else further),
        }
        return {mode: round(n * constants.launch_us * PS_PER_US) for mode, n in launches.items()}

    def _price(self, calls: Iterable[OpCall]) -> int:
        return round(sum(map(self._seconds, calls)) * PS_PER_S)

    def _seconds(self, call: OpCall) -> float:
        constants, seconds = self._constants, self._timer(call.op).seconds
        if call.op.kind is Kind.COLLECTIVE:
            return seconds * call.times
        # The share of the op that keeps the tensor cores busy draws the power that lowers clocks,
        # and leaves no room for a second stream.
        limits = roofline(call.op, self._gpu)
        busy = min(1.0, 2 * limits.compute / seconds)
        # In the rest, the time beyond the roofline shows how well the kernels are tuned.
        rest_s = seconds + (constants.overhead_scale - 1) * max(0.0, seconds - max(limits))
        seconds = busy * seconds * self._throttle + (1 - busy) * rest_s
        seconds = max(seconds * constants.kernel_scale, *limits)
        if call.side_stream:
            seconds *= busy + (1 - busy) * constants.side_stream_share
        return seconds * call.times

    def _items(self, calls: Iterable[OpCall], compiled_ps: int) -> Iterator[Item]:
        """Between knots the curve is a line, so its value is shared out by each op's own time."""
        priced = [(call, self._seconds(call)) for call in calls]
        total_s: float = sum(seconds for _, seconds in priced)
        for call, seconds in priced:
            _, source, kernel = self._timer(call.op)
            seconds *= compiled_ps / PS_PER_S / total_s
            yield Item(call.block, call.op, call.times, seconds, source, kernel)


class ReplicaCost:
    """The engine's `StepCost`, over one or more stages."""

    def __init__(self, stages: Sequence[StageCost]) -> None:
        # Middle stages with as many layers take as long, so the first stands for them all.
        alike = groupby(stages, key=lambda cost: (cost.stage.body, cost.stage.ends))
        self._runs: list[tuple[StageCost, int]] = [(next(run), 1 + len([*run])) for _, run in alike]
        self.spans = stages[0].spans
        self.step_ps, self.decode_line = stages[0].step_ps, stages[0].decode_line

    def stage_lines(self, batches: Sequence[Batch], /) -> tuple[Sequence[int], Sequence[int], int]:
        prefills = any(batch.chunks for batch in batches)
        times: list[int] = []
        growths: list[int] = []
        steps = FOREVER
        for cost, count in self._runs:
            ps, growth, holds = (
                (cost.step_ps(batches), 0, 1) if prefills else cost.decode_line(batches)
            )
            times += [ps] * count
            growths += [growth] * count
            if holds < steps:
                steps = holds
        return times, growths, steps

    def seconds(self, batches: Sequence[Batch]) -> float:
        """From the first stage to the end of the last."""
        return sum(self.stage_lines(batches)[0]) / PS_PER_S

    def itemise(self, batches: Sequence[Batch]) -> list[Item]:
        return [item for cost, count in self._runs for item in [*cost.itemise(batches)] * count]


def _highest(lines: list[Line]) -> Line:
    """The line that is on top now, for as long as it stays so and all of them hold."""
    top_ps, top_growth, steps = max(lines)
    for ps, growth, own_steps in lines:
        if own_steps < steps:
            steps = own_steps
        if growth > top_growth and (lead := (top_ps - ps) // (growth - top_growth)) < steps:
            steps = lead + 1
    return top_ps, top_growth, steps
