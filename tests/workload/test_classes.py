"""Classes of traffic: mixes of loads, and the classes that a trace names."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from servesim.errors import InputError
from servesim.options.traffic import Traffic
from servesim.workload.load import build_workload, read_traffic, reshape
from servesim.workload.prefixes import reusable_tokens
from servesim.workload.requests import RequestClass

CHAT = {"name": "chat", "request_rate": 1, "priority": 0, "ttft_ms": 500}
BULK = {"name": "bulk", "request-rate": 4, "priority": 5, "Input Len": "900"}
COUNTED = {"name": "a", "num_requests": 100}, {"name": "b", "num_requests": 300}
NAMED = "arrival_s,isl,osl,class,priority\n0,1,1,a,3\n1,1,1,b,-2\n2,1,1,,\n3,1,1,a,3\n"


def mixed(*classes, **flags):
    return Traffic(classes=classes, **{"input_len": 100, "output_len": 10} | flags)


def counts(workload):
    return np.bincount(workload.classes.codes).tolist()


def spans(workload):
    codes = workload.classes.codes
    return [workload.arrival_s[codes == code].max() for code in range(codes.max() + 1)]


def test_each_class_has_its_own_load_priority_and_limits():
    workload = build_workload(mixed(CHAT, BULK | {"timeout_s": 9}))
    assert workload.classes.members == (RequestClass("chat", ttft_ms=500), RequestClass("bulk"))
    assert (np.diff(workload.arrival_s) >= 0).all()
    assert (counts(workload), spans(workload)) == ([200, 800], pytest.approx([199, 199.75]))
    columns = workload.classes.codes, workload.input_tokens, workload.priorities, workload.timeout_s
    assert {*zip(*columns, strict=True)} == {(0, 100, 0, np.inf), (1, 900, 5, 9)}


@pytest.mark.parametrize(
    ("classes", "flags", "expected", "span_s"),
    [
        ((CHAT, BULK), {"num_requests": 50}, [10, 40], 10),
        ((CHAT, BULK), {"request_rate": 50}, [200, 800], 20),
        ((CHAT, BULK), {"duration_s": 30}, [30, 120], 30),
        ((CHAT, BULK), {"duration_s": 30, "request_rate": 10}, [60, 240], 30),
        ((CHAT, BULK), {"duration_s": 30, "num_requests": 500}, [100, 400], 30),
        ((CHAT, BULK), {"request_rate": 0.05, "peak_to_trough": 3}, [864, 3456], 86_400),
        ((CHAT, BULK), {"request_rate": np.inf}, [200, 800], 0),
        ((CHAT | {"num_requests": 20}, BULK), {}, [20, 80], 20),
        ((CHAT | {"request_rate": 1e-6}, BULK), {"num_requests": 50}, [1, 49], 12),
        (({"name": "a"}, {"name": "b"}), {"request_rate": 10, "num_requests": 80}, [40, 40], 8),
        (COUNTED, {"duration_s": 50}, [100, 300], 50),
        (COUNTED, {"peak_to_trough": 2}, [100, 300], 86_400),
        (COUNTED, {"peak_to_trough": 2, "num_requests": 800}, [200, 600], 86_400),
        ((CHAT, {"name": "b", "num_requests": 7}), {"duration_s": 40}, [40, 7], 40),
        ((CHAT, {"name": "b", "trace": "chat"}), {}, [200, 1000], 200),
        ((CHAT, {"name": "b", "trace": "chat"}), {"duration_s": 500}, [500, 2500], 500),
        ((CHAT, {"name": "b", "trace": "chat"}), {"num_requests": 3000}, [500, 2500], 500),
    ],
)
def test_the_size_of_a_mix(classes, flags, expected, span_s):
    workload = build_workload(mixed(*classes, **flags))
    assert (counts(workload), workload.span_s) == (expected, pytest.approx(span_s, rel=0.04))


def test_a_mix_is_read_once_and_rescaled():
    traffic = mixed(CHAT, BULK)
    assert traffic.stated_rate == 5
    assert mixed(CHAT, {"name": "b", "trace": "chat"}).stated_rate is None
    faster = reshape(read_traffic(traffic), replace(traffic, request_rate=20)).workload
    assert faster.arrival_s == pytest.approx(build_workload(traffic.at(20)).arrival_s)


def test_like_classes_draw_apart_and_share_no_prefix():
    flags = {"input_len": "50:500", "prefix_len": 512, "request_rate": 2}
    fine = {"name": "c", "prefix_len": 48}
    workload = build_workload(mixed({"name": "a"}, {"name": "b"}, fine, **flags))
    first, second = (workload.input_tokens[workload.classes.codes == code] for code in (0, 1))
    assert (first != second).any()
    reusable = reusable_tokens(workload)
    assert (reusable == 0).sum() == 3
    assert {*reusable[workload.classes.codes == 2]} == {0, 48}
    assert {*reusable[workload.classes.codes == 0]} == {0, 512}


def test_a_class_may_go_back_to_a_default():
    steady = build_workload(mixed(CHAT | {"burstiness": 1}, BULK, burstiness=1e6))
    gaps = [np.diff(steady.arrival_s[steady.classes.codes == code]).std() for code in (0, 1)]
    assert gaps == pytest.approx([1, 0], abs=0.2)


def test_a_trace_names_its_classes(read):
    workload = read(NAMED).workload
    assert workload.classes.names == ("a", "b", "default")
    assert workload.priorities.tolist() == [3, -2, 0, 3]
    own = {"name": "b", "priority": 7, "tpot_ms": 20, "concurrency": 2, "timeout_s": 4}
    workload = read(NAMED, classes=[own], timeout_s=9).workload
    assert workload.classes.members[1] == RequestClass("b", tpot_ms=20, concurrency=2)
    assert workload.priorities.tolist() == [3, 7, 0, 3]
    assert workload.timeout_s.tolist() == [9, 4, 9, 9]


@pytest.mark.parametrize(
    ("text", "classes", "message"),
    [
        (NAMED, [{"name": "c"}], "Class c has no requests in .* It has a, b, default"),
        ("isl,osl\n1,1\n", [{"name": "c"}], "Class c has no requests.*names no class"),
        (NAMED, [{"name": "a", "request_rate": 2}], "Class a sets --request-rate, but"),
        ("isl,osl,priority\n1,1,high\n", [], "line 2, column priority"),
        ("isl,osl,class,ttft_limit_ms\n1,1,a,5\n1,1,a,6\n", [], "line 3.*differs within its class"),
    ],
)
def test_bad_classes_of_a_trace(read, text, classes, message):
    with pytest.raises(InputError, match=message):
        read(text, classes=classes)


@pytest.mark.parametrize(
    ("classes", "flags", "message"),
    [
        ((CHAT, CHAT | {"priority": 1}), {}, "Two classes are named chat"),
        (({"priority": 1},), {}, "needs a name"),
        (("chat",), {}, "should hold keys"),
        ((CHAT | {"ttft": 1},), {}, "Unknown key in a class: 'ttft'. Did you mean ttft_ms"),
        ((CHAT | {"request-rate": 1},), {}, "sets request-rate twice"),
        ((CHAT | {"priority": "high"},), {}, "Class chat: --priority"),
        ((CHAT | {"num_requests": 0},), {}, "Class chat: --num-requests is 0"),
        ((CHAT | {"trace": "chat", "turns": 2},), {}, "Class chat: --turns does not apply"),
        ((CHAT, BULK), {"num_requests": 1}, "leaves a class with no requests"),
        ((CHAT | {"num_requests": 5},), {"duration_s": 9}, "--duration-s does not apply"),
        ((BULK,), {}, "--input-len does not apply to any class"),
        (({"name": "a"},), {"burstiness": 2}, "--burstiness does not apply to any class"),
        (({"name": "a", "concurrency": 2},), {"request_rate": 2}, "no class has a rate"),
        (({"name": "a", "concurrency": 2},), {"concurrency": 3}, "has its own clients"),
    ],
)
def test_bad_mixes(classes, flags, message):
    with pytest.raises(InputError, match=message):
        build_workload(mixed(*classes, **flags))


def test_classes_survive_as_options(tmp_path):
    traffic = mixed(CHAT | {"adapters": ["a", "b"]}, {"name": "b", "trace": tmp_path})
    assert hash(pickle.loads(pickle.dumps(traffic))) == hash(replace(traffic))
    assert traffic.files == (tmp_path,)
    assert traffic.relocated(lambda _: "chat").files == Traffic(trace="chat").files
