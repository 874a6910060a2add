import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

from servesim import InputError
from servesim.executor.tasks import run_tasks
from servesim.files.bundled import GPU_SPECS, KERNEL_TABLES, MODEL_SPECS, TRACES
from servesim.search import job

NAPPING = """
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
from servesim.executor.tasks import run_tasks
try:
    run_tasks(time.sleep, [0, 60, 60], workers=2, progress=lambda *_: print(flush=True))
except KeyboardInterrupt:
    pass
"""


@pytest.fixture(scope="module")
def alone(ask):
    return ask().candidates


def test_results_keep_the_order_of_tasks():
    seen = []
    assert run_tasks(abs, [-3, 2, -1], workers=2, progress=lambda *at: seen.append(at)) == [3, 2, 1]
    assert seen == [(1, 3), (2, 3), (3, 3)]
    assert run_tasks(lambda _: os.getpid(), [0], workers=1) == [os.getpid()]


def test_a_dead_worker_is_a_short_error():
    with pytest.raises(InputError, match="worker process died"):
        run_tasks(os._exit, [1, 1], workers=2)


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_workers_end_with_their_parent(send, number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", NAPPING], start_new_session=True, **pipes) as run:
        run.stdout.readline()
        send(run.pid, number)
        # The pipes close only once every worker has gone.
        assert run.communicate(timeout=30)[1] == b""


def test_results_do_not_depend_on_workers(ask, alone):
    assert_frame_equal(ask(workers=3).candidates, alone)


def test_an_interrupted_search_resumes(ask, alone, cache, monkeypatch):
    work, done, stop_at = job._work, [], 5

    def counted(task):
        if len(done) == stop_at:
            raise KeyboardInterrupt
        done.append(task)
        return work(task)

    monkeypatch.setattr(job, "_work", counted)
    with pytest.raises(KeyboardInterrupt):
        ask()
    stop_at = None
    assert_frame_equal(ask().candidates, alone)
    in_two_goes = len(done)
    assert not list(cache.rglob("searches/*"))
    ask()
    assert len(done) == 2 * in_two_goes


def test_a_changed_file_starts_the_search_afresh(ask, tmp_path):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    spec, text = tmp_path / "gpu.yaml", (GPU_SPECS / "h100.yaml").read_text()
    spec.write_text(text)
    with pytest.raises(KeyboardInterrupt):
        ask(gpu=str(spec), gpus=1, progress=interrupt)
    spec.write_text(text.replace("memory_gib: ", "memory_gib: 8 # "))
    with pytest.raises(InputError, match="does not fit"):
        ask(gpu=str(spec), gpus=1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its workers run in a folder of their own, so they see no file at a relative path."""
    distributed = pytest.importorskip("distributed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("workers"))
        options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
        with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
            yield cluster


def test_cluster_workers_get_the_users_files(ask, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MODEL_SPECS / "qwen3-8b.yaml", "model.yaml")
    shutil.copy(GPU_SPECS / "h100.yaml", "gpu.yaml")
    shutil.copy(TRACES / "chat.csv", "trace.csv")
    Path("tables/h100").mkdir(parents=True)
    shutil.copy(KERNEL_TABLES / "h100" / "all_reduce.parquet", "tables/h100")
    profile = "{engine: vllm, gpu: h100, constants: {front_end_ms: 77}}"
    Path("profile.yaml").write_text(profile)
    files = {"model": "model.yaml", "gpu": "gpu.yaml", "tables": "tables", "trace": "trace.csv"}
    files |= {"profile": "profile.yaml", "input_len": None, "output_len": None, "tp": 2}
    remote = ask(**files, workers=None, scheduler=cluster.scheduler_address)
    assert_frame_equal(remote.candidates, ask(**files).candidates)


def test_a_cluster_worker_may_die_midway(ask, alone, cluster):
    victims = [next(iter(cluster.workers.values())).pid]

    def kill(_done, _total):
        while victims:
            os.kill(victims.pop(), signal.SIGKILL)
            time.sleep(0.1)

    remote = ask(workers=None, scheduler=cluster.scheduler_address, progress=kill)
    assert not victims
    assert_frame_equal(remote.candidates, alone)


def test_a_scheduler_address_that_is_none():
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match="Check --scheduler"):
        run_tasks(abs, [1], scheduler="nonsense://127.0.0.1:1")
