"""Sends a request's replies to its client, streamed or whole."""

import asyncio
from functools import partial
from math import ceil

from aiohttp import HttpVersion11, web

from servesim.engine import Settings
from servesim.server.generation import Generation
from servesim.server.protocol import ApiError, StreamOptions, queue_is_full, stopping
from servesim.server.shapes import DONE, CompletionShape, Document, frame, usage

_MOST_UNREAD_BYTES = 2**16
_FRAMES_AT_A_TIME = 256


def _failure(generation: Generation) -> ApiError | None:
    """Why a reply that has ended is not whole."""
    if generation.finish_ps is not None:
        return None
    return queue_is_full() if generation.request.rejection else stopping()


async def send_whole(shape: CompletionShape, generations: list[Generation]) -> web.Response:
    ended = asyncio.Queue[Generation]()

    def note(generation: Generation) -> None:
        if generation.ended:
            ended.put_nowait(generation)

    for generation in generations:
        generation.on_progress = note
        note(generation)
    for _ in generations:
        if error := _failure(await ended.get()):
            raise error
    return web.json_response(shape.whole(generations))


class _Choice:
    """One reply's frames. Tokens that are taken late still go out in a frame for each step."""

    def __init__(
        self,
        index: int,
        generation: Generation,
        shape: CompletionShape,
        settings: Settings,
        with_usage: bool,
    ) -> None:
        self._index, self._generation, self._shape = index, generation, shape
        self._before, self._after = shape.around_text(index)
        self._fewest = settings.stream_interval
        self._most = settings.stream_interval - 1 + ceil(settings.acceptance_length)
        self._with_usage = with_usage
        self._sent = 0
        self._usual_until = generation.length - 1 if self._most == 1 and not with_usage else 0

    @property
    def is_due(self) -> bool:
        """Whether it has a chunk to send: the first token, enough further ones, or the last."""
        generation, sent = self._generation, self._sent
        unsent = generation.tokens - sent
        return unsent >= self._fewest or (unsent > 0 and (not sent or generation.ended))

    def take_usual(self) -> bytes | None:
        """A quicker `take`, if all that is due is a frame of one token in the middle."""
        generation, sent = self._generation, self._sent
        if not (generation.tokens == sent + 1 and 0 < sent < self._usual_until):
            return None
        self._sent = sent + 1
        word = generation.words[sent % len(generation.words)]
        return f"{self._before}{word.text}{self._after}".encode()

    def take(self) -> bytes:
        """The frames that are due, or the first of them if they are many."""
        frames: list[str] = []
        while self.is_due and len(frames) < _FRAMES_AT_A_TIME:
            frames.append(self._next_chunk())
        return "".join(frames).encode()

    def _next_chunk(self) -> str:
        generation, start = self._generation, self._sent
        self._sent = stop = min(generation.tokens, start + self._most) if start else 1
        text = generation.text(start, stop)
        if start and stop < generation.length and not self._with_usage:
            return self._before + text + self._after
        opening = None if start else self._shape.opening(self._index)
        reason = generation.finish_reason if stop == generation.length else None
        last = self._frame(self._shape.chunk(self._index, text, reason), stop)
        return self._frame(opening, 0) + last if opening else last

    def _frame(self, chunk: Document, tokens: int) -> str:
        if self._with_usage:
            request = self._generation.request
            chunk["usage"] = usage(request.prompt, tokens, request.hit_tokens)
        return frame(chunk)


class Stream:
    """A step's frames go straight to the socket, which is quicker than waking a task for each.

    The request's own task sends the end, and whatever a slow reader or a late host has left. Until
    then those tokens are only a count, so they take no memory and hold up no one.
    """

    def __init__(
        self,
        request: web.Request,
        shape: CompletionShape,
        generations: list[Generation],
        settings: Settings,
        options: StreamOptions,
    ) -> None:
        self._request, self._shape, self._generations = request, shape, generations
        self._includes_usage = options.include_usage
        always = bool(options.include_usage and options.continuous_usage_stats)
        self._choices = [
            _Choice(index, each, shape, settings, always) for index, each in enumerate(generations)
        ]
        self._socket: asyncio.Transport | None = None
        """Set while the task sleeps, and has nothing left to send."""
        self._wake = asyncio.Event()
        for choice, generation in zip(self._choices, generations, strict=True):
            generation.on_progress = partial(self._on_progress, choice)

    async def send(self) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        await response.prepare(self._request)
        while True:
            self._wake.clear()
            for choice in self._choices:
                while choice.is_due:
                    await response.write(choice.take())
                    await asyncio.sleep(0)
            if self._wake.is_set():
                continue
            if ending := self._ending():
                await response.write_eof(ending.encode())
                return response
            if self._request.version == HttpVersion11:  # whose responses are chunked
                self._socket = self._request.transport
            await self._wake.wait()

    def _ending(self) -> str:
        ended = [generation for generation in self._generations if generation.ended]
        if error := next(filter(None, map(_failure, ended)), None):
            return frame(error.document) + DONE
        if len(ended) < len(self._generations):
            return ""
        return frame(self._shape.usage_chunk(ended)) + DONE if self._includes_usage else DONE

    def _on_progress(self, choice: _Choice, generation: Generation) -> None:
        socket = self._socket
        if (
            socket
            and not socket.is_closing()
            and socket.get_write_buffer_size() < _MOST_UNREAD_BYTES
        ):
            usual = choice.take_usual()
            if data := usual or choice.take():
                socket.write(b"%x\r\n%b\r\n" % (len(data), data))  # as a chunk of HTTP/1.1
            if not generation.ended and (usual or not choice.is_due):
                return
        self._socket = None
        self._wake.set()
