"""The installed copy, which is compiled where there is a C compiler, agrees with the source."""

import json
import subprocess
import sys

from servesim import simulate
from tests.simulate.test_skipping import draw

PROGRAM = """
import json, sys
from servesim import Server, Traffic, simulate
runs = (simulate(Server(**server), Traffic(**load)) for server, load in json.load(sys.stdin))
print(json.dumps([run.records.requests.tolist() for run in runs]))
"""


def test_the_installed_copy_gives_the_same_times(tmp_path):
    cases = [draw(seed) for seed in range(18)]
    given = json.dumps([[group.given() for group in case] for case in cases])
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], input=given, cwd=tmp_path, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    plain = [[list(row) for row in simulate(*case).records.requests.tolist()] for case in cases]
    assert json.loads(done.stdout) == plain
