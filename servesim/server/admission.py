"""Decides how long a request's replies are, and hands them to the engine or refuses them."""

import logging
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count

from servesim.engine import Cluster, Rejection, RequestState
from servesim.options.base import MAX_TOKENS
from servesim.options.classes import MAX_PRIORITY, MIN_PRIORITY
from servesim.options.serving import DEFAULT_OUTPUT_TOKENS
from servesim.server.driver import Driver
from servesim.server.generation import Generation, Prompt, prefix_ids, tokens_per_id
from servesim.server.names import ModelNames
from servesim.server.protocol import ApiError, Chat, Sampling, bad_request, queue_is_full, stopping
from servesim.server.tokenizer import Word

_REMEMBERED_SESSIONS = 20_000

log = logging.getLogger(__name__)


class Admission:
    """`output_bounds` hold the lengths at which replies stop by themselves."""

    def __init__(
        self,
        cluster: Cluster,
        driver: Driver,
        names: ModelNames,
        words: list[Word],
        output_bounds: tuple[int, int] | None,
    ) -> None:
        self._driver, self._names, self._words = driver, names, words
        self._context, self._output_bounds = cluster.pools[-1].settings.max_model_len, output_bounds
        self._id_tokens = tokens_per_id(cluster)
        self._sessions, self._new_sessions = OrderedDict[int, int](), count()
        self._warns_of_priority = not cluster.pools[0].settings.by_priority

    @contextmanager
    def admitted(
        self, body: Sampling, headers: Mapping[str, str], prompts: list[Prompt], arrived_s: float
    ) -> Iterator[list[Generation]]:
        """Yield the replies, by prompt. Leaving the block cancels those that have not ended."""
        if self._driver.closed:
            raise stopping()
        self._check_token_limit(body)
        priority = _priority(body, headers)
        if priority and self._warns_of_priority:
            self._warns_of_priority = False
            log.warning("A request has a priority, which needs --scheduling-policy priority.")
        session = body.session_id or headers.get("X-Session-ID")
        generations: list[Generation] = []
        try:
            for prompt in prompts:
                for choice in range(body.n or 1):
                    generation = self._generation(body, prompt, choice)
                    request = generation.request
                    request.priority = priority
                    request.session = self._session_number(session)
                    if rejection := self._driver.submit(generation, arrived_s):
                        raise self._refusal(rejection, generation)
                    generations.append(generation)
            yield generations
        finally:
            for generation in generations:
                self._driver.cancel(generation)

    def _session_number(self, name: str | None) -> int:
        """Counted as a trace's sessions are. A request that names none is one of its own."""
        if not name:
            return next(self._new_sessions)
        key, sessions = hash(name), self._sessions
        if key not in sessions:
            sessions[key] = next(self._new_sessions)
        sessions.move_to_end(key)
        if len(sessions) > _REMEMBERED_SESSIONS:
            sessions.popitem(last=False)
        return sessions[key]

    def _check_token_limit(self, body: Sampling) -> None:
        if (limit := body.token_limit) is None:
            return
        if limit < 1:
            raise bad_request(f"max_tokens must be at least 1, got {limit}.", "max_tokens")
        if limit > self._context:
            message = f"max_tokens={limit} cannot be greater than max_model_len={self._context}."
            raise bad_request(message, "max_tokens")
        if body.min_tokens > limit:
            raise bad_request(f"min_tokens must be less than or equal to max_tokens={limit}.")

    def _generation(self, body: Sampling, prompt: Prompt, choice: int) -> Generation:
        """The same prompt always gets the same reply, as under greedy sampling."""
        seed = hash((*prompt.ids[-256:], len(prompt.ids)))
        # A prompt that leaves no room is refused, and recorded with the reply that it asked for.
        room = self._context - prompt.tokens if prompt.tokens < self._context else self._context
        max_tokens = min(body.token_limit or room, room)
        length = max_tokens if body.ignore_eos else min(self._own_length(body, seed), max_tokens)
        request = RequestState(-1, min(prompt.tokens, MAX_TOKENS), length, 0)
        request.adapter = self._names.adapter_of(body.model)
        request.encoder_items, request.encoder_tokens = prompt.images.views, prompt.images.tokens
        first = (seed + choice) % len(self._words)
        words = self._words[first:] + self._words[:first]
        generation = Generation(request, prompt, words, opens_message=isinstance(body, Chat))
        generation.max_tokens, generation.choices = max_tokens, 0 if choice else body.n or 1
        # Images are taken to follow the text, so no later prompt can share such a reply.
        known = prompt.ids if prompt.images.count_ else prompt.ids + generation.ids()
        request.prefix_ids = prefix_ids(known[: self._context], self._id_tokens, body.cache_salt)
        return generation

    def _own_length(self, body: Sampling, seed: int) -> int:
        """Where the reply would stop if nothing cut it short."""
        if self._output_bounds:
            low, high = self._output_bounds
            return max(low + seed % (high - low + 1), body.min_tokens)
        return body.token_limit or max(DEFAULT_OUTPUT_TOKENS, body.min_tokens)

    def _refusal(self, rejection: Rejection, generation: Generation) -> ApiError:
        prompt = generation.request.prompt
        if rejection is Rejection.SHED:
            return queue_is_full()
        if rejection is Rejection.NO_INPUT:
            return bad_request("The prompt cannot be empty.", "prompt")
        if rejection is Rejection.CONTEXT_LIMIT:
            cause = f"This model's maximum context length is {self._context} tokens"
        elif rejection is Rejection.KV_POOL:
            cause = f"The KV cache cannot hold this prompt and {generation.length} output tokens"
        else:
            cause = "Without chunked prefill, a prompt must fit in one step's token budget"
        return bad_request(
            f"{cause}. However, your prompt contains at least {prompt} input tokens. "
            "Please reduce the length of the input prompt.",
            "input_tokens",
        )


def _priority(body: Sampling, headers: Mapping[str, str]) -> int:
    """As in vLLM, a gateway's header beats the body, unless it is no number."""
    priority = body.priority
    with suppress(ValueError):
        priority = int(headers.get("X-Vllm-Priority", priority))
    if not MIN_PRIORITY <= priority <= MAX_PRIORITY:
        raise bad_request(
            f"priority must be between {MIN_PRIORITY} and {MAX_PRIORITY}.", "priority"
        )
    return priority
