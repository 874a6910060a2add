"""Overwritten files, full disks, closed pipes and signals."""

import os
import resource
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from servesim.errors import InputError
from servesim.files.output import check_outputs, replace_together, replacing, write_text
from servesim.files.signals import exit_on_signals

PROGRAM = "from servesim.cli.main import app; app()"
LOAD = "--input-len 100 --output-len 4 --num-requests 200"
SIMULATE = f"simulate --model llama-3.1-8b --gpu h100 {LOAD}"
STOPS = [signal.SIGTERM, signal.SIGHUP, signal.SIGINT]


def start(script, line="", **options):
    # A shell's background jobs inherit signals that are ignored.
    preamble = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    words = [sys.executable, "-c", preamble + script, *line.split()]
    return subprocess.Popen(words, text=True, **options)


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_every_output_keeps_its_mode(cli, folder, mode):
    paths = [folder / name for name in ("a.json", "b.csv", "c.svg", "d.json", "e.parquet")]
    for path in paths:
        path.touch()
        path.chmod(mode)
    cli(f"{SIMULATE} --json a.json --requests b.csv --plot c.svg --timeline d.json")
    cli(f"trace export {LOAD} --output e.parquet")
    assert all(path.stat().st_size for path in paths)
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {mode}


def test_a_draft_is_as_private_as_its_file_and_a_new_file_follows_the_umask(folder):
    (folder / "private").touch(0o600)
    with replacing(folder / "private") as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    (folder / "usual").touch()
    write_text(folder / "new", "")
    assert (folder / "new").stat().st_mode == (folder / "usual").stat().st_mode


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_output_keeps_its_owner(folder):
    (folder / "out").touch()
    os.chown(folder / "out", 1234, 5678)
    write_text(folder / "out", "new")
    assert ((folder / "out").stat().st_uid, (folder / "out").stat().st_gid) == (1234, 5678)


def test_a_read_only_file_is_not_replaced(folder, monkeypatch):
    (folder / "out").write_text("old")
    (folder / "out").chmod(0o444)
    if os.geteuid() == 0:  # Root may write anything.
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(InputError, match="Permission denied"):
        write_text(folder / "out", "new")
    assert texts(folder) == {"out": "old"}


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_stays_and_its_file_is_written(cli, folder, exists):
    (folder / "runs").mkdir()
    (folder / "latest.csv").symlink_to("runs/7")
    if exists:
        (folder / "runs/7").touch(0o600)
    assert cli(f"trace export {LOAD} --output latest.csv").exit_code == 0
    assert (folder / "latest.csv").is_symlink()
    assert texts(folder / "runs")["7"].startswith("arrival_s,")


def test_a_loop_of_links_a_pipe_and_an_overlong_name_are_refused(folder):
    (folder / "loop").symlink_to("loop")
    os.mkfifo("pipe")
    for name, cause in ("loop", "symbolic links"), ("pipe", "regular file"), ("x" * 300, "long"):
        with pytest.raises(InputError, match=cause):
            check_outputs([Path(name)])
        with pytest.raises(InputError, match=cause):
            write_text(Path(name), "")
    write_text(Path("x" * 255), "")
    assert sorted(path.name for path in folder.iterdir()) == ["loop", "pipe", "x" * 255]


@pytest.mark.parametrize("stop", STOPS, ids=lambda stop: stop.name)
def test_a_signal_during_a_write_leaves_the_old_file_and_no_draft(folder, stop):
    (folder / "out.csv").write_text("old")
    slow_write = (
        "import pyarrow.csv, time\n"
        "pyarrow.csv.write_csv = lambda *_, **__: print(flush=True) or time.sleep(60)\n"
    )
    with start(slow_write + PROGRAM, f"{SIMULATE} --requests out.csv") as process:
        process.stdout.readline()
        assert len(texts(folder)) == 2
        process.send_signal(stop)
        assert (process.communicate()[1].strip(), process.returncode) == ("", 128 + stop)
    assert texts(folder) == {"out.csv": "old"}


def test_a_signal_leaves_no_draft_in_a_python_program_either(folder):
    script = (
        "from pathlib import Path; from servesim.files.output import replacing\n"
        "with replacing(Path('out')): signal.raise_signal(signal.SIGTERM)"
    )
    with start(script) as process:
        assert process.wait() == 128 + signal.SIGTERM
    assert texts(folder) == {}


def test_an_ignored_signal_stays_ignored_and_the_others_are_restored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN), signal.getsignal(signal.SIGTERM)
    with exit_on_signals():
        signal.raise_signal(signal.SIGHUP)
    after = signal.signal(signal.SIGHUP, before[0]), signal.getsignal(signal.SIGTERM)
    assert after == (signal.SIG_IGN, before[1])


@pytest.mark.parametrize("whole_group", [False, True])
@pytest.mark.parametrize("stop", [*STOPS, signal.SIGKILL], ids=lambda stop: stop.name)
def test_worker_processes_end_with_the_command(folder, stop, whole_group):
    (folder / "tasks.py").write_text(
        "import os, time\ndef wait(_):\n    os.write(1, b'\\n')\n    time.sleep(60)\n"
    )
    script = (
        "import tasks; from servesim.executor.tasks import run_tasks\n"
        "from servesim.cli import listing, main\n"
        "listing.gpus = lambda: run_tasks(tasks.wait, [1, 2, 3], workers=2); main.app()"
    )
    with start(script, "list gpus", start_new_session=True) as process:
        process.stdout.read(2)
        (os.killpg if whole_group else os.kill)(process.pid, stop)
        # The workers hold the pipes open for as long as they live.
        assert process.communicate(timeout=20)[1].strip() == ""
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("line", ["--help", "list gpus", f"trace export {LOAD} --output t.csv"])
def test_a_full_standard_output_gives_one_line(line):
    with Path("/dev/full").open("w") as full, start(PROGRAM, line, stdout=full) as process:
        message = "error: Cannot write to standard output: No space left on device.\n"
        assert (process.communicate()[1], process.returncode) == (message, 2)


@pytest.mark.parametrize(
    "line",
    [
        f"trace export {LOAD} --output out.csv",
        f"trace summary {LOAD} --plot out.svg",
        "calibrate report slow --csv out.csv",
    ],
)
@pytest.mark.usefixtures("slow_tables")
def test_a_closed_pipe_ends_quietly_and_loses_no_file(folder, line):
    with start(PROGRAM, line) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 1)
    assert (folder / line.split()[-1]).stat().st_size


@pytest.mark.parametrize(
    "line",
    [
        f"{SIMULATE} --timeline out.json",
        f"{SIMULATE} --plot out.pdf",
        f"trace export {LOAD} --output out.parquet",
        f"trace export {LOAD} --output out.csv",
    ],
)
def test_a_file_that_does_not_fit_gives_one_line_and_leaves_the_old_one(folder, line):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    name = line.split()[-1]
    (folder / name).write_text("old")
    pytest.importorskip("matplotlib.font_manager")  # It writes a cache on first use.
    with start(PROGRAM, line, preexec_fn=limit_files) as process:
        message = f"error: Cannot write {name}: File too large.\n"
        assert (process.communicate()[1], process.returncode) == (message, 2)
    assert texts(folder) == {name: "old"}


def test_the_file_that_the_report_is_appended_to_is_not_replaced(folder):
    (folder / "log").write_text("old")
    with (
        (folder / "log").open("a") as log,
        start(PROGRAM, f"{SIMULATE} --json /dev/stdout", stdout=log) as process,
    ):
        assert "is standard output" in process.communicate()[1]
    assert texts(folder) == {"log": "old"}


def test_files_that_belong_together_are_all_replaced_or_none(folder, monkeypatch):
    def fill_the_disk(_draft):
        raise OSError(28, "")

    def write(draft):
        draft.write_text("new")

    def rename_and_stop(draft, target):
        monkeypatch.setattr(Path, "replace", rename)
        rename(draft, target)
        raise KeyboardInterrupt

    rename = Path.replace
    (folder / "a").write_text("old")
    with pytest.raises(InputError, match="b: No space left"):
        replace_together({folder / "a": write, folder / "b": fill_the_disk})
    assert texts(folder) == {"a": "old"}
    monkeypatch.setattr(Path, "replace", rename_and_stop)
    with pytest.raises(KeyboardInterrupt):
        replace_together({folder / "a": write, folder / "b": write})
    assert texts(folder) == {"a": "new", "b": "new"}
