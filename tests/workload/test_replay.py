"""When the replay sends each request, on a toy cluster."""

import numpy as np

from servesim.engine import Cluster, run
from tests.engine.toys import MS, pool, workload


def test_clients_start_evenly_over_a_ramp():
    load = workload(*[(10, 500, 0)] * 4, concurrency=4, ramp_s=0.02)
    sent_ps = run(Cluster(pool=pool()), load).requests["sent_ps"]
    assert sent_ps.tolist() == [0, 5 * MS, 10 * MS, 15 * MS]


def test_a_run_stops_when_asked():
    load = workload(*[(10, 2, at) for at in range(0, 10_000, 50)])
    whole = run(Cluster(pool=pool()), load).requests
    part = run(Cluster(pool=pool()), load, stop=lambda rows: rows["finish_ps"][40] > 0).requests
    assert np.array_equal(part[:64], whole[:64])
    assert not part["finish_ps"][64:].any()
