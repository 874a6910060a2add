"""One engine's counters and histograms, with the names, buckets and meanings of vLLM 0.36.

Times are simulated. As in vLLM, a request that is cancelled is never counted as finished.
"""

from servesim.engine import PS_PER_S, Batch, Settings
from servesim.server.generation import Generation
from servesim.server.histogram import Histogram

_TTFT_S = (
    *(0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75),
    *(1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560),
)
_TOKEN_S = (
    *(0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75),
    *(1, 2.5, 5, 7.5, 10, 20, 40, 80),
)
_REQUEST_S = (
    *(0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50),
    *(60, 120, 240, 480, 960, 1920, 7680),
)
_LENGTHS = tuple(digit * 10**power for power in range(8) for digit in (1, 2, 5))
"""These end at the context limit."""

HISTOGRAMS = {
    "time_to_first_token_seconds": (_TTFT_S, "From a request's arrival to its first token."),
    "inter_token_latency_seconds": (_TOKEN_S, "Between a request's steps."),
    "request_time_per_output_token_seconds": (_TOKEN_S, "A request's mean time for a token."),
    "e2e_request_latency_seconds": (_REQUEST_S, "From a request's arrival to its last token."),
    "request_queue_time_seconds": (_REQUEST_S, "From the front end to a request's first step."),
    "request_prefill_time_seconds": (_REQUEST_S, "From the first step to the first token."),
    "request_decode_time_seconds": (_REQUEST_S, "From the first token to the last."),
    "request_inference_time_seconds": (_REQUEST_S, "From the first step to the last token."),
    "request_prompt_tokens": (_LENGTHS, "Tokens in a finished request's prompt."),
    "request_prefill_kv_computed_tokens": (_LENGTHS, "Those of them that were not cached."),
    "request_generation_tokens": (_LENGTHS, "Tokens in a finished request's reply."),
    "request_max_num_generation_tokens": (_LENGTHS, "Tokens in the longest of a prompt's replies."),
    "request_params_max_tokens": (_LENGTHS, "A finished request's max_tokens."),
    "request_params_n": ((1, 2, 5, 10, 20), "Replies that were asked for to one prompt."),
    "request_num_preemptions": ((1, 2, 3, 4, 5, 10, 20), "Times that a request was preempted."),
    "iteration_tokens_total": ((1, *(2**power for power in range(3, 15))), "Tokens in a step."),
}
COUNTERS = {
    "prompt_tokens": "Prompt tokens of the requests that have a first token.",
    "prompt_tokens_cached": "Those of them that were cached, in any tier.",
    "generation_tokens": "Tokens generated.",
    "num_preemptions": "Preemptions.",
    "prefix_cache_queries": "Tokens looked up in the GPU's prefix cache.",
    "prefix_cache_hits": "Tokens found there.",
    "external_prefix_cache_queries": "Tokens looked up in the cache's other tiers.",
    "external_prefix_cache_hits": "Tokens found there.",
}
SPECULATION_COUNTERS = {
    "spec_decode_num_drafts": "Steps of a request that had drafts.",
    "spec_decode_num_draft_tokens": "Tokens drafted.",
    "spec_decode_num_accepted_tokens": "Drafted tokens that were accepted.",
}
FINISH_REASONS = ("stop", "length", "abort", "error", "repetition")


class EngineMetrics:
    """vLLM's engine is one attention-DP rank. With two pools, it is one that decodes."""

    def __init__(self, prefills: Settings, decodes: Settings) -> None:
        self._prefills, self._decodes = prefills, decodes
        lengths = [length for length in _LENGTHS if length <= decodes.max_model_len]
        self.histograms = {
            name: Histogram(lengths if bounds is _LENGTHS else bounds)
            for name, (bounds, _) in HISTOGRAMS.items()
        }
        self.gaps = self.histograms["inter_token_latency_seconds"]
        self.counters = dict.fromkeys(COUNTERS | SPECULATION_COUNTERS, 0.0)
        self.successes = dict.fromkeys(FINISH_REASONS, 0)

    def count_steps(self, batch: Batch, steps: int, first_ps: int, growth_ps: int) -> None:
        decodes, rate = batch.decodes, self._decodes.acceptance_length
        self.gaps.observe_line(first_ps / PS_PER_S, growth_ps / PS_PER_S, steps, decodes)
        prefill_tokens = sum([tokens for tokens, _ in batch.chunks]) + batch.prefills_done
        self.histograms["iteration_tokens_total"].observe(prefill_tokens + decodes * rate, steps)
        if drafts := self._decodes.draft_tokens:
            self.counters["spec_decode_num_drafts"] += decodes * steps
            self.counters["spec_decode_num_draft_tokens"] += decodes * steps * drafts
            self.counters["spec_decode_num_accepted_tokens"] += decodes * steps * (rate - 1)

    def count_tokens(self, generation: Generation, new: int) -> None:
        """Its latest `new` tokens, and what else has happened to it since the last count."""
        request = generation.request
        self.counters["generation_tokens"] += new
        if request.preemptions != generation.preemptions:
            self.counters["num_preemptions"] += request.preemptions - generation.preemptions
            generation.preemptions = request.preemptions
        if new and new == generation.tokens:
            self._count_prompt(generation)
        if generation.finish_ps is not None:
            self._count_finish(generation, generation.finish_ps)

    def _count_prompt(self, generation: Generation) -> None:
        request, counters = generation.request, self.counters
        ttft_s = (request.first_token_ps - request.sent_ps) / PS_PER_S
        self.histograms["time_to_first_token_seconds"].observe(ttft_s)
        counters["prompt_tokens"] += request.prompt
        counters["prompt_tokens_cached"] += request.hit_tokens
        external = request.offload_hit_tokens + request.disk_hit_tokens + request.shared_hit_tokens
        on_gpu = request.hit_tokens - external
        if self._prefills.prefix_caching:
            counters["prefix_cache_queries"] += request.prompt
            counters["prefix_cache_hits"] += on_gpu
        if self._prefills.offload:
            counters["external_prefix_cache_queries"] += request.prompt - on_gpu
            counters["external_prefix_cache_hits"] += external

    def _count_finish(self, generation: Generation, end_ps: int) -> None:
        request, length = generation.request, generation.length
        decode_s = (end_ps - request.first_token_ps) / PS_PER_S
        prefill_s = (request.first_token_ps - request.scheduled_ps) / PS_PER_S
        values = {
            "request_time_per_output_token_seconds": decode_s / (length - 1) if length > 1 else 0,
            "e2e_request_latency_seconds": (end_ps - request.sent_ps) / PS_PER_S,
            "request_queue_time_seconds": (request.scheduled_ps - request.seen_ps) / PS_PER_S,
            "request_prefill_time_seconds": prefill_s,
            "request_decode_time_seconds": decode_s,
            "request_inference_time_seconds": prefill_s + decode_s,
            "request_prompt_tokens": request.prompt,
            "request_prefill_kv_computed_tokens": request.prompt - request.hit_tokens,
            "request_generation_tokens": length,
            "request_params_max_tokens": generation.max_tokens,
            "request_num_preemptions": request.preemptions,
        }
        if generation.choices:
            values["request_params_n"] = generation.choices
            values["request_max_num_generation_tokens"] = length
        for name, value in values.items():
            self.histograms[name].observe(value)
        self.successes[generation.finish_reason] += 1
