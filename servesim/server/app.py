"""The routes of vLLM's API."""

import asyncio
import logging
from collections.abc import Iterator
from http import HTTPStatus
from secrets import compare_digest, token_hex
from time import perf_counter

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest

from servesim.engine import Cluster
from servesim.server.admission import Admission
from servesim.server.driver import Driver
from servesim.server.generation import Prompt
from servesim.server.names import ModelNames
from servesim.server.prompts import PromptReader, listed
from servesim.server.protocol import (
    MAX_BODY_BYTES,
    MAX_CHOICES,
    ApiError,
    Chat,
    Completion,
    Conversation,
    Sampling,
    StreamOptions,
    Text,
    Tokenize,
    bad_request,
)
from servesim.server.replies import Stream, send_whole
from servesim.server.shapes import ChatShape, CompletionShape, model_card

_MOST_TOKENIZED = 2**20  # by /tokenize, unless the context is longer

log = logging.getLogger(__name__)


class Api:
    def __init__(
        self,
        cluster: Cluster,
        driver: Driver,
        admission: Admission,
        reader: PromptReader,
        names: ModelNames,
        api_key: str | None,
    ) -> None:
        self._driver, self._admission, self._reader, self._names = driver, admission, reader, names
        self._settings, self._api_key = cluster.pools[-1].settings, api_key
        self._context = self._settings.max_model_len

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_BODY_BYTES)
        app.add_routes(
            [
                web.post("/v1/completions", self._completions),
                web.post("/v1/chat/completions", self._chat_completions),
                web.get("/v1/models", self._models),
                web.post("/tokenize", self._tokenize),
                web.get("/health", self._health),
                web.get("/metrics", self._metrics),
            ]
        )
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Check the key, and give every error vLLM's shape."""
        if request.path.startswith("/v1") and not self._is_authorized(request):
            return web.json_response({"error": "Unauthorized"}, status=HTTPStatus.UNAUTHORIZED)
        try:
            return await handler(request)
        except ApiError as refusal:
            error = refusal
        except web.HTTPError as refusal:
            error = ApiError(HTTPStatus(refusal.status), refusal.text or refusal.reason)
        except web.RequestPayloadError:
            error = ApiError(HTTPStatus.BAD_REQUEST, "There was an error parsing the body")
        except ConnectionError:  # The client has left, so this reaches no one.
            error = bad_request("Client disconnected")
        except Exception:
            log.exception("Error in %s", request.path)
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            error = ApiError(status, "Internal server error", "InternalServerError")
        return web.json_response(error.document, status=error.status)

    def _is_authorized(self, request: web.Request) -> bool:
        if self._api_key is None:
            return True
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given, key = (text.encode(errors="surrogateescape") for text in (token, self._api_key))
        return scheme.lower() == "bearer" and compare_digest(given, key)

    async def _completions(self, request: web.Request) -> web.StreamResponse:
        data, arrived_s = await request.read(), perf_counter()
        body = Completion.parse(data)
        self._names.adapter_of(body.model)
        if len(listed(body.prompt)) * (body.n or 1) > MAX_CHOICES:
            raise bad_request(f"A request may ask for at most {MAX_CHOICES} replies.", "prompt")
        prompts = await self._reader.of_completion(body, self._context)
        return await self._generate(request, body, prompts, CompletionShape, arrived_s)

    async def _chat_completions(self, request: web.Request) -> web.StreamResponse:
        data, arrived_s = await request.read(), perf_counter()
        body = Chat.parse(data)
        self._names.adapter_of(body.model)
        prompt = await self._reader.of_chat(body, self._context)
        return await self._generate(request, body, [prompt], ChatShape, arrived_s)

    async def _generate(
        self,
        request: web.Request,
        body: Sampling,
        prompts: list[Prompt],
        make_shape: type[CompletionShape],
        arrived_s: float,
    ) -> web.StreamResponse:
        model = self._names.name_of(self._names.adapter_of(body.model))
        shape = make_shape(request.headers.get("X-Request-Id") or token_hex(8), model)
        with self._admission.admitted(body, request.headers, prompts, arrived_s) as generations:
            if not body.stream:
                return await send_whole(shape, generations)
            options = body.stream_options or StreamOptions()
            return await Stream(request, shape, generations, self._settings, options).send()

    async def _tokenize(self, request: web.Request) -> web.Response:
        data, limit = await request.read(), max(self._context, _MOST_TOKENIZED)
        body = Tokenize.parse(data)
        self._names.adapter_of(body.model)
        if body.messages is not None:
            chat = Conversation.parse(data)
            text, add_special_tokens = self._reader.rendered(chat), chat.add_special_tokens
        else:
            plain = Text.parse(data)
            text, add_special_tokens = plain.prompt, plain.add_special_tokens
        ids = await self._reader.encode(text, add_special_tokens, limit)
        if len(ids) > limit:
            raise bad_request(
                f"The text has over {limit} tokens, which is the limit.", "input_text"
            )
        pieces = self._reader.tokenizer.pieces(text, ids) if body.return_token_strs else None
        return web.json_response(
            {"count": len(ids), "max_model_len": self._context, "tokens": ids, "token_strs": pieces}
        )

    async def _models(self, _request: web.Request) -> web.Response:
        names = self._names
        cards = [
            model_card(name, names.checkpoints[0], None, self._context) for name in names.served
        ]
        cards += [model_card(name, name, names.served[0], None) for name in names.adapters]
        return web.json_response({"object": "list", "data": cards})

    async def _health(self, _request: web.Request) -> web.Response:
        status = HTTPStatus.SERVICE_UNAVAILABLE if self._driver.closed else HTTPStatus.OK
        return web.Response(status=status)

    async def _metrics(self, _request: web.Request) -> web.Response:
        parts = []
        for family in self._driver.metric_families():
            parts.append(generate_latest(_OneFamily(family)))
            await asyncio.sleep(0)  # Many engines make a long page, and tokens must not wait.
        return web.Response(
            body=b"".join(parts), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )


class _OneFamily:
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> Iterator[Metric]:
        yield self._family
