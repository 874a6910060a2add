"""The manual's commands run as written, and its links and flag reference are true."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.flag_reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The examples of each release must go on running. Those that today's manual has too run once.
RELEASED = sorted(ROOT.glob("tests/released/*/manual/*.md"))
BY_EXAMPLES = {tuple(BLOCK.findall(page.read_text())): page for page in (*RELEASED, *PAGES)}
RUNNABLE = [page for examples, page in BY_EXAMPLES.items() if examples]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_of_a_page_run_in_order(page, tmp_path):
    if page.name == "measuring.md":
        pytest.importorskip("torch")
    steps = [
        code if language == "python" else f"run_shell({code!r})\n"
        for language, code in BLOCK.findall(page.read_text())
    ]
    shell = "run_shell = lambda code: subprocess.run(['bash', '-euc', code], check=True)\n"
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    command = [sys.executable, "-c", "".join(["import subprocess\n", shell, *steps])]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_flag_reference_is_current():
    assert (ROOT / "docs" / "flags.md").read_text() == reference(), "run scripts/flag_reference.py"
