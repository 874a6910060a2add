"""A worker with kernels that go wrong in each way, chosen by a copy's width."""

import os
import signal
import time

from servesim.measure.harness import serve
from servesim.measure.runner import Call, runner
from servesim.ops import Copy

CRASHES, HANGS, MISCOUNTS = 8, 16, 24


def _faulty(op, x):
    if op.width == CRASHES and op.tokens == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    if op.width == HANGS:
        time.sleep(60)
    return Call(lambda: x.flip(0) if op.width == MISCOUNTS else x + 0)


if __name__ == "__main__":
    runner(Copy, "faulty", when=lambda op: op.width in (CRASHES, HANGS, MISCOUNTS))(_faulty)
    serve()
