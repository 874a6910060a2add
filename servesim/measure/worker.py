"""The processes that run kernels, so that a crash or a hang costs one result and no more."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from servesim.measure.records import Device

HARNESS = "servesim.measure.harness"
START_S = 300.0
MESSAGE_CHARACTERS = 300


class WorkerError(Exception):
    """The processes failed, and were stopped. The next request starts new ones."""


class Worker:
    """One `Harness` for each rank. All get every request, and the first one's answer counts."""

    def __init__(self, kind: str, ranks: int = 1, module: str = HARNESS) -> None:
        self._kind, self._ranks, self._module = kind, ranks, module
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}

    def start(self) -> Device:
        if not self._processes:
            self._scratch = TemporaryDirectory(prefix="servesim-")
            for rank in range(self._ranks):
                self._spawn(rank)
            self._device: Device = self._answer(START_S)
        return self._device

    def ask(self, method: str, *arguments: object, timeout_s: float = START_S) -> Any:
        self.start()
        for connection in self._processes:
            with suppress(ConnectionError):  # Waiting for the answer finds out how it died.
                connection.send((method, arguments))
        return self._answer(timeout_s)

    def stop(self) -> None:
        if not self._processes:
            return
        for connection, process in self._processes.items():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # The group includes its compilers.
            process.communicate()
            connection.close()
        self._processes.clear()
        self._scratch.cleanup()

    def _spawn(self, rank: int) -> None:
        ours, theirs = Pipe()
        rendezvous = Path(self._scratch.name, "rendezvous")
        arguments = map(str, (theirs.fileno(), self._kind, rank, self._ranks, rendezvous))
        with theirs, self._log(rank).open("wb") as log:
            self._processes[ours] = subprocess.Popen(
                [sys.executable, "-P", "-m", self._module, *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env=_environment(),
                start_new_session=True,
            )

    def _answer(self, timeout_s: float) -> Any:
        deadline = time.monotonic() + timeout_s
        answers: dict[Connection, Any] = {}
        try:
            while waiting := [each for each in self._processes if each not in answers]:
                ready = wait(waiting, max(0, deadline - time.monotonic()))
                if not ready:
                    raise WorkerError(f"no answer within {timeout_s:.0f} s")
                answers |= {each: self._receive(each) for each in waiting if each in ready}
        except BaseException:
            self.stop()
            raise
        return answers[next(iter(self._processes))]

    def _receive(self, connection: Connection) -> Any:
        try:
            answer = connection.recv()
        except (EOFError, ConnectionError):
            raise WorkerError(self._cause_of_death(connection)) from None
        if isinstance(answer, Exception):
            raise WorkerError(" ".join(str(answer).split())[:MESSAGE_CHARACTERS])
        return answer

    def _cause_of_death(self, connection: Connection) -> str:
        status = self._processes[connection].wait()
        if status < 0:
            return f"crashed: {signal.strsignal(-status)}"
        log = self._log(list(self._processes).index(connection)).read_text(errors="replace")
        return log.strip().rpartition("\n")[2][:MESSAGE_CHARACTERS] or f"exit status {status}"

    def _log(self, rank: int) -> Path:
        return Path(self._scratch.name, f"{rank}.log")


def exit_with_parent() -> None:
    """In a worker: exit when the parent does, even if it is killed, and stop our compilers."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)  # The parent holds the other end, and never writes.
        os.killpg(0, signal.SIGKILL)

    Thread(target=watch, daemon=True).start()


def _environment() -> dict[str, str]:
    defaults = {
        # Threads wait for each other, so one busy core would multiply every small op's time.
        "OMP_NUM_THREADS": "1",
        # The ranks share this machine, whose host name may not resolve.
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        # A server keeps the memory that it frees. Returning it would time page faults instead.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    }
    # FlashInfer runs ninja, which is in Python's own folder, and that may not be on the PATH.
    programs = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    return defaults | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path), "PATH": programs}
