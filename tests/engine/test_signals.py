"""A signal ends a run with its handler's exception, also where the engine is compiled."""

import signal

import pytest

from servesim.engine.replay import Replay
from tests.engine.toys import cluster, workload

LOAD = workload(*[(9, 1 + index % 900) for index in range(50_000)], concurrency=8)


@pytest.fixture
def alarm_interrupts():
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def test_a_signal_ends_a_run_wherever_it_lands(alarm_interrupts):
    for trial in range(1, 16):
        ended = []

        def start_timer(count, ended=ended, seconds=trial / 10**4):
            ended.append(count)
            signal.setitimer(signal.ITIMER_REAL, seconds)

        with pytest.raises(KeyboardInterrupt):
            Replay(cluster(), LOAD, progress=start_timer).run()
        assert ended[-1] < len(LOAD)
        assert signal.getsignal(signal.SIGALRM) is signal.default_int_handler


def test_a_second_signal_ends_a_callback_that_never_returns(alarm_interrupts):
    sent = []

    def stuck(_count):
        for number in range(5):
            sent.append(number)
            signal.raise_signal(signal.SIGALRM)

    with pytest.raises(KeyboardInterrupt):
        Replay(cluster(), LOAD, progress=stuck).run()
    assert sent == [0, 1]
