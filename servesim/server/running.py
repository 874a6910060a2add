"""A server's thread, from listening to saving its recording."""

import asyncio
import atexit
import logging
import os
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from servesim.deployment.deployment import Deployment
from servesim.errors import InputError
from servesim.options.serving import Serving
from servesim.server.admission import Admission
from servesim.server.app import Api
from servesim.server.driver import Driver
from servesim.server.generation import tokens_per_id
from servesim.server.metrics import Metrics
from servesim.server.names import ModelNames
from servesim.server.prompts import PromptReader
from servesim.server.recording import Recording
from servesim.server.tokenizer import Tokenizer

_BACKLOG = 4096
_GRACE_S = 0.5  # for the last frames to leave

log = logging.getLogger(__name__)


def _in_one_line(record: logging.LogRecord) -> bool:
    """aiohttp logs bytes that are no HTTP with a traceback, and with the client's text."""
    error = record.exc_info and record.exc_info[1]
    if isinstance(error, HttpProcessingError | web.RequestPayloadError):
        record.msg, record.args, record.exc_info = "A request was not valid HTTP.", (), None
    return True


_http_log = log.getChild("http")
_http_log.addFilter(_in_one_line)


class RunningServer:
    """It listens at `url` until `stop` is called, its `with` block ends or the program exits."""

    def __init__(
        self, deployment: Deployment, serving: Serving, names: ModelNames, tokenizer: Tokenizer
    ) -> None:
        self.deployment, self.model = deployment, names.served[0]
        self.notes = [*deployment.spec.notes, tokenizer.note]
        """What the user should know of how the options were taken."""
        self._serving, self._names, self._tokenizer = serving, names, tokenizer
        self._cluster = deployment.cluster()
        self._listening, self._stopping = Future[str](), Future[None]()
        self._error: BaseException | None = None
        self._thread = Thread(target=self._run, name="servesim serve", daemon=True)
        self._thread.start()
        atexit.register(self.stop)
        try:
            self.url = self._listening.result()
            """Such as http://127.0.0.1:8000. OpenAI's clients take it with /v1 after it."""
        except BaseException:
            self.stop()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self) -> None:
        """Return once it has stopped. An error that stopped it is raised here, once."""
        self._thread.join()
        atexit.unregister(self.stop)
        error, self._error = self._error, None
        if error:
            raise error

    def stop(self) -> None:
        """End the replies in flight, close the socket and save the recording."""
        self.ask_to_stop()
        self.wait()

    def ask_to_stop(self) -> None:
        """As `stop`, without waiting. A signal handler may call it."""
        self._stopping.cancel()

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self.ask_to_stop()

    def _run(self) -> None:
        recording = None
        try:
            try:
                if path := self._serving.record:
                    recording = Recording(path, tokens_per_id(self._cluster), self._names.adapters)
                asyncio.run(self._serve(recording))
            finally:
                if recording and self._listening.done():
                    _save(recording)
        except Exception as error:
            if self._listening.done():
                self._fail(error)
            else:
                self._listening.set_exception(error)

    async def _serve(self, recording: Recording | None) -> None:
        serving, names, cluster = self._serving, self._names, self._cluster
        driver = Driver(cluster, serving.speedup, Metrics(cluster, names), recording, self._fail)
        admission = Admission(
            cluster, driver, names, self._tokenizer.words, serving.output_bounds()
        )
        reader = PromptReader(self._tokenizer, self.deployment.spec.model)
        app = Api(cluster, driver, admission, reader, names, serving.api_key).application()
        runner = web.AppRunner(
            app,
            logger=_http_log,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=_GRACE_S,
        )
        await runner.setup()
        try:
            self._listening.set_result(await _listen(runner, serving))
            with suppress(asyncio.CancelledError):
                await asyncio.wrap_future(self._stopping)
        finally:
            driver.close()
            await runner.cleanup()


async def _listen(runner: web.AppRunner, serving: Serving) -> str:
    try:
        await web.TCPSite(runner, serving.host, serving.port, backlog=_BACKLOG).start()
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "there is no such host"
        raise InputError(
            f"Cannot listen on {serving.host:.100}:{serving.port}: {cause}. "
            "Give another --port or --host."
        ) from None
    host, port = runner.addresses[0][:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _save(recording: Recording) -> None:
    if requests := recording.save():
        log.info("Saved %s requests to %s.", f"{requests:,}", recording.path)
    else:
        log.warning("No request arrived, so %s was not written.", recording.path)
