"""`servesim serve`."""

import gc
import logging
import os
import signal
from contextlib import suppress

from servesim.options.server import Server
from servesim.options.serving import Serving


def serve(server: Server, serving: Serving) -> None:
    from servesim.server.serving import serve

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("servesim.server")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # such as "no PyTorch"
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # One text gains nothing from it.
    _allow_many_connections()
    with serve(server, serving) as running:
        # A second Ctrl-C then asks again, and cannot cut the saving of the recording short.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: running.ask_to_stop())
        gc.freeze()  # A full collection would go through every library's objects, and stall tokens.
        print(running.deployment.spec.title, *running.notes, sep="\n")
        print(f"Serving {running.model} at {running.url}. Ctrl-C stops it.", flush=True)
        running.wait()


def _allow_many_connections() -> None:
    """Each is an open file, and many systems allow 1,024 until asked for more."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = 2**16 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
