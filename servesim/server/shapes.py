"""The documents and stream frames in which vLLM 0.36 answers."""

import json
import time
from typing import Any

from servesim.server.generation import Generation

Document = dict[str, Any]

DONE = "data: [DONE]\n\n"
_encode = json.JSONEncoder(separators=(",", ":")).encode
_TEXT = "<text>"


def frame(document: Document) -> str:
    return f"data: {_encode(document)}\n\n"


def usage(prompt_tokens: int, completion_tokens: int, cached_tokens: int) -> Document:
    return {
        "prompt_tokens": prompt_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "completion_tokens": completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }


def total_usage(generations: list[Generation]) -> Document:
    """A prompt counts once, however many replies it has."""
    requests = [generation.request for generation in generations if generation.choices]
    return usage(
        sum(request.prompt for request in requests),
        sum(generation.tokens for generation in generations),
        sum(request.hit_tokens for request in requests),
    )


class CompletionShape:
    """Those of /v1/completions, for one request."""

    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, request_id: str, model: str) -> None:
        self._head = {
            "id": f"{self.id_prefix}-{request_id}",
            "object": self.chunk_object,
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, generations: list[Generation]) -> Document:
        choices = [
            self._choice(index, self._message(each.text(0, each.length)), each.finish_reason)
            for index, each in enumerate(generations)
        ]
        return self._head | {
            "object": self.whole_object,
            "choices": choices,
            "service_tier": None,
            "system_fingerprint": None,
            "usage": total_usage(generations),
            "kv_transfer_params": None,
        }

    def opening(self, index: int) -> Document | None:
        """The chunk that goes before a reply's first."""
        return None

    def chunk(self, index: int, text: str, finish_reason: str | None = None) -> Document:
        return self._head | {"choices": [self._choice(index, self._delta(text), finish_reason)]}

    def around_text(self, index: int) -> tuple[str, str]:
        """A chunk's frame before and after its text, which needs no escaping."""
        before, _, after = frame(self.chunk(index, _TEXT)).rpartition(_TEXT)
        return before, after

    def usage_chunk(self, generations: list[Generation]) -> Document:
        return self._head | {"choices": [], "usage": total_usage(generations)}

    def _choice(self, index: int, content: Document, finish_reason: str | None) -> Document:
        ending = {"finish_reason": finish_reason, "stop_reason": None}
        return {"index": index, **content, "logprobs": None, **ending}

    def _message(self, text: str) -> Document:
        return {"text": text}

    def _delta(self, text: str) -> Document:
        return {"text": text}


class ChatShape(CompletionShape):
    """Those of /v1/chat/completions."""

    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening(self, index: int) -> Document:
        delta = {"delta": {"role": "assistant", "content": ""}}
        return self._head | {"choices": [self._choice(index, delta, None)]}

    def _message(self, text: str) -> Document:
        unused = dict.fromkeys(("refusal", "audio", "function_call", "reasoning"))
        return {"message": {"role": "assistant", "content": text, **unused}}

    def _delta(self, text: str) -> Document:
        return {"delta": {"content": text}}


def model_card(name: str, root: str, parent: str | None, max_model_len: int | None) -> Document:
    return {
        "id": name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "vllm",
        "root": root,
        "parent": parent,
        "max_model_len": max_model_len,
        "permission": [],
    }
