"""The real step cost keeps the engine's contract for pipeline stages."""

import pytest

from servesim import Deployment, Server
from servesim.engine import Batch


@pytest.mark.parametrize("batch", [Batch(8, 9000), Batch(8, 9000, chunks=[(700, 0)])])
def test_only_middle_stages_with_as_many_layers_take_as_long(batch):
    cost = Deployment(Server(model="llama-3.1-70b", gpu="h100", pp=7)).pools[-1].cost
    times, growths, _ = cost.stage_lines([batch])  # three of 12 layers, then four of 11
    assert len(times) == len(growths) == 7
    assert times[0] >= times[1] == times[2] > times[3] == times[4] == times[5] != times[6]
    attention = [item for item in cost.itemise([batch]) if item.op.table == "decode_attention"]
    assert [item.times for item in attention] == pytest.approx([12] * 3 + [11] * 4)
