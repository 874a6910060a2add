"""LoRA adapters' slots, loads and prefixes. A toy step takes 10 ms."""

import numpy as np
import pytest

from servesim.engine import Adapters, Limit
from servesim.errors import InputError
from servesim.workload.requests import Labels
from tests.engine.toys import ENGINES, MS, cluster, ms, serve, workload


def adapted(*requests, adapters, **options):
    return workload(*requests, adapters=Labels(np.array(adapters)), **options)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("base_takes_slot", "finish_ms"), [(False, [30, 60, 30, 30]), (True, [30, 60, 90, 30])]
)
def test_a_request_without_a_slot_is_passed_over(engine, base_takes_slot, finish_ms):
    one = Adapters(slots=1, cpu_slots=1, base_takes_slot=base_takes_slot)
    load = adapted(*[(8, 3)] * 4, adapters=[0, 1, -1, 0])
    done = serve(cluster(scheduler=engine, adapters=one), load)
    assert ms(done, "finish") == finish_ms
    assert done.pools[0].batches["limit"][0] == Limit.ADAPTER_SLOTS


def test_a_step_waits_for_an_adapter_from_cpu_memory_or_from_disk():
    room = Adapters(slots=2, cpu_slots=3, load_ps=MS, read_ps=4 * MS)
    adapters = [0, 1, 0, 2, 0, 1, 3, 2, -1]
    done = serve(cluster(adapters=room), adapted(*[(8, 1)] * 9, adapters=adapters, concurrency=1))
    assert np.diff([0, *ms(done, "finish")]).tolist() == [15, 15, 10, 15, 10, 11, 15, 15, 10]


def test_the_records_count_each_step_s_adapters_and_their_tokens():
    load = adapted((8, 3), (5, 2), (7, 3), adapters=[0, 1, -1])
    done = serve(cluster(adapters=Adapters(slots=2, cpu_slots=2)), load)
    assert done.pools[0].adapters.tolist() == [(2, 13), (2, 2), (1, 1)]


def test_each_adapter_keeps_its_own_prefixes():
    load = adapted(*[(40, 1)] * 5, adapters=[0, 1, -1, 0, -1], ids=[[1, 2]] * 5, concurrency=1)
    done = serve(cluster(adapters=Adapters(slots=1, cpu_slots=1)), load)
    assert done.requests["hit_tokens"].tolist() == [0, 0, 0, 32, 32]


def test_a_server_without_lora_refuses_a_load_with_adapters():
    with pytest.raises(InputError, match="--enable-lora"):
        serve(cluster(), adapted((8, 1), adapters=[0]))
