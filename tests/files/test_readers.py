"""What holds for every kind of file that servesim reads."""

import gzip
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from servesim.calibration.cases import read_cases
from servesim.cost.constants import load_constants, read_profile
from servesim.errors import InputError
from servesim.files import documents, streams
from servesim.files.bundled import GPU_SPECS, MODEL_SPECS
from servesim.files.documents import read_document
from servesim.files.tabular import read_table
from servesim.hardware.gpu import load_gpu
from servesim.kernels.importers import files as importers
from servesim.kernels.importers.flashinfer_cases import read_testlist
from servesim.model.load import load_model

NAME = "Zürich – 5 €"
GPU = (GPU_SPECS / "h100.yaml").read_text()
MODEL = (MODEL_SPECS / "qwen3-30b-a3b.yaml").read_text()
PROFILE = "format: 1\nengine: sglang\ngpu: h100\nconstants: {launch_us: 12}\n"
GEMM = "--routine bmm_fp8 --m 8 --n 4096 --k 4096"
TIMINGS = (
    "framework,version,device,op_name,kernel_source,gemm_dtype,m,n,k,latency\n"
    f"vllm,1,NVIDIA H100 80GB HBM3,gemm,{NAME},bfloat16,8,4096,4096,0.02\n"
)
CASES = (
    "case,model,gpu,input_min,input_max,output_min,output_max,concurrency,num_requests\n"
    f"{NAME},qwen3-8b,h100,1,1,1,1,1,1\n"
)


def notes(path):
    return read_table(path).texts("note")[0]


def case_name(path):
    return read_testlist(path)[1][0]


def kernel(path):
    return importers.read_timings(path).tables[0].rows["kernel"].iloc[0]


READERS = {
    "trace.csv": (f"isl;note\n1;{NAME}\n", notes),
    "trace.jsonl": (f'{{"note": "{NAME}"}}\n', notes),
    "trace.txt": (f'[\n{{"note": "{NAME}"}}\n]', notes),
    "flags.yaml": (f"trace: {NAME}\n", lambda path: read_document(path)["trace"]),
    "config.json": (f'{{"name": "{NAME}"}}', lambda path: read_document(path)["name"]),
    "gpu.yaml": (GPU.replace(": h100", f": {NAME}"), lambda path: load_gpu(str(path)).name),
    "model.yaml": (MODEL.replace("qwen3-30b-a3b", NAME), lambda path: load_model(str(path)).name),
    "profile.yaml": (PROFILE.replace("h100", NAME), lambda path: read_profile(path).gpu),
    "cases.csv": (CASES, lambda path: read_cases(path)[0].name),
    "gemm.csv": (TIMINGS, kernel),
    "list.txt": (f"--routine '{NAME}'\n{GEMM}\n", case_name),
}
ENCODINGS = {
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16 LE": lambda text: f"\ufeff{text}".encode("utf-16-le"),
    "UTF-16 BE": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "gzipped UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", READERS)
def test_every_reader_takes_every_encoding(name, encoding):
    text, read = READERS[name]
    found = read(saved(name, ENCODINGS[encoding](text.replace("\n", "\r\n"))))
    assert NAME.lower() in found.lower()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_long_file_may_leave_ascii_late(encoding):
    text = "n,note\n" + "1,plain\n" * 20_000 + "2,Zürich\n3,Zörich\n"
    names = read_table(saved("a.csv", text.encode(encoding))).texts("note")
    assert set(names) == {"plain", "Zürich", "Zörich"}


@pytest.mark.parametrize("filling", [b"x", b"\n", b" " * 99 + b"\n"])
@pytest.mark.parametrize("name", READERS)
def test_every_reader_stops_unzipping_at_its_limit(monkeypatch, name, filling):
    monkeypatch.setattr(streams, "MAX_BYTES", 2**21)
    monkeypatch.setattr(documents, "MAX_JSON_BYTES", 2**21)
    monkeypatch.setattr(importers, "MAX_FILE_BYTES", 2**21)
    text, read = READERS[name]
    # A reader that went on to the end would meet the damage there, and say that instead.
    zipped = gzip.compress(text.encode() + filling * (2**23 // len(filling)), 1)[:-9]
    with pytest.raises(InputError, match="over the limit"):
        read(saved(name, zipped))


@pytest.mark.parametrize("text", ['{"a": "' + "x" * 2**20, "[\n" + "{},\n" * 2**18], ids=range(2))
def test_one_json_value_has_a_lower_limit(monkeypatch, text):
    monkeypatch.setattr(streams, "MAX_LINE_BYTES", 2**19)
    with pytest.raises(InputError, match="over the limit"):
        read_table(saved("a.json", text))


def test_a_line_that_unzips_to_a_thousand_times_its_size_is_refused():
    with pytest.raises(InputError, match="over the limit of 32 MiB"):
        read_table(saved("a.json.gz", gzip.compress(b"[" + b"[]," * 12_000_000)))


def test_too_many_json_lines_are_refused_before_the_first_is_parsed(monkeypatch):
    monkeypatch.setattr(streams, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="over the limit of 3 rows"):
        read_table(saved("a.jsonl", "{not JSON}\n" * 4))


@pytest.mark.parametrize(
    "cells",
    [
        pa.repeat(0, 300_000),
        pa.array(["x" * 2**21]),
        pa.repeat("x" * 2_000, 1_000),
        pa.array([["x" * 2_000] * 1_000]),
        pa.array([[0] * 300_000]),
    ],
    ids=range(5),
)
def test_a_small_parquet_file_that_holds_too_much(cells):
    pq.write_table(pa.table({"a": cells}), "a.parquet", compression="zstd")
    assert Path("a.parquet").stat().st_size < 10_000
    with pytest.raises(InputError, match="over the limit of 1 MiB"):
        read_table(Path("a.parquet"), max_bytes=2**20)


def nested(first, repeat):
    levels = (f"a{n}: &a{n} " + repeat.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12))
    return "\n".join([f"a0: &a0 {first}", *levels])


@pytest.mark.parametrize(
    "text",
    [nested("[x]", "[{}]"), nested("{x: 1}", "{{<<: [{}]}}"), "a: &a [*a]", "a: " + "[" * 999],
    ids=["aliases", "merges", "cycle", "depth"],
)
def test_yaml_that_would_not_end(text):
    with pytest.raises(InputError, match=r"Cannot parse a\.yaml"):
        read_document(saved("a.yaml", text))


def test_ordinary_aliases_are_kept():
    document = read_document(saved("a.yaml", "a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}"))
    assert document["b"] == {"x": "1", "y": "3"}


@pytest.mark.parametrize(
    ("name", "text"), [("a.yaml", "tp: 1\ntp: 2"), ("a.json", '{"tp": 1, "tp": 2}')]
)
def test_a_repeated_key_is_refused(name, text):
    with pytest.raises(InputError, match="'tp' is repeated"):
        read_document(saved(name, text), numbers_as_text=True)


def test_a_document_may_come_from_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"tp: 2")
    os.close(writing)
    assert read_document(Path(f"/dev/fd/{reading}")) == {"tp": "2"}
    os.close(reading)


@pytest.mark.parametrize(
    "edit",
    [
        str.upper,
        lambda text: text.replace("format: 1", 'format: "1"'),
        lambda text: text.replace("format: 1", "format: 1.0"),
        lambda text: text.replace(": ", ":\u00a0"),
        lambda text: f"```yaml\n{text}```\n",
    ],
)
def test_specs_as_people_type_them(edit):
    gpu, model = load_gpu("h100"), load_model("qwen3-30b-a3b")
    own_gpu = load_gpu(str(saved("g.yaml", edit(GPU))))
    assert own_gpu.model_copy(update={"name": gpu.name, "devices": gpu.devices}) == gpu
    own_model = load_model(str(saved("m.yaml", edit(MODEL))))
    assert own_model.model_copy(update={"name": model.name, "hub_ids": model.hub_ids}) == model
    assert load_constants("sglang", gpu, saved("p.yaml", edit(PROFILE))).launch_us == 12


def test_numbers_in_a_spec_mean_what_they_look_like():
    gpu = load_gpu(str(saved("g.yaml", GPU.replace("h100", "4090").replace("sm: ", "sm: 0"))))
    assert (gpu.name, gpu.sm) == ("4090", 90)
    with pytest.raises(InputError, match="format"):
        load_gpu(str(saved("g.json", json.dumps(gpu.model_dump() | {"format": 2}))))
