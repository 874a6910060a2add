from dataclasses import replace

import numpy as np
import pytest

from servesim import InputError, Server, Traffic, ops, simulate
from servesim.deployment.deployment import Deployment
from servesim.deployment.measuring import planned
from servesim.engine import Batch
from servesim.model.load import load_model
from servesim.options.measuring import Measuring
from servesim.options.search import Search
from servesim.results.steps import batches_of
from servesim.search.load import Load
from servesim.workload.export import export_trace
from servesim.workload.load import build_workload

SERVER = Server(model="qwen3-vl-8b", gpu="h200")
TEXT = Traffic(input_len="200", output_len="8", num_requests=12, concurrency=1)
IMAGES = replace(TEXT, images_per_request=2, image_size="1024x768")
TOKENS = 32 * 24  # A token for each 32 × 32 pixels.


def encodes(run):
    return [row[2:] for pool in run.records.pools for row in pool.encodes.tolist()]


def written(tmp_path, header, *rows):
    path = tmp_path / "trace.csv"
    lines = (f"100,4,{row}" for row in rows)
    path.write_text("\n".join([f"input_tokens,output_tokens,{header}", *lines]))
    return path


@pytest.mark.parametrize(
    ("model", "width", "height", "views", "tokens"),
    [
        ("qwen3-vl-8b", 1024, 768, 1, TOKENS),
        ("qwen3-vl-8b", 20_000, 20_000, 1, 16_384),
        ("gemma-3-27b", 1920, 1080, 1, 256),
        ("llama-4-maverick", 336, 336, 1, 144),
        ("llama-4-maverick", 672, 672, 5, 720),
    ],
)
def test_tokens_of_an_image(model, width, height, views, tokens):
    assert load_model(model).views(width, height) == (views, tokens)


def test_an_image_costs_its_tokens_and_the_encoder():
    run = simulate(SERVER, IMAGES)
    as_text = simulate(SERVER, replace(TEXT, input_len=str(200 + 2 * TOKENS)))
    assert run.metrics["total_input_tokens"] == as_text.metrics["total_input_tokens"]
    assert encodes(run) == [(2, 2 * TOKENS)] * 12
    extra_s = (run.metrics["mean_ttft_ms"] - as_text.metrics["mean_ttft_ms"]) / 1e3
    # 0.41 billion weights on 6,144 patches, and their attention, at under 1 PFLOPS.
    least_s = (2 * 0.41e9 * 6144 + 27 * 4 * 1152 * 2 * 3072**2) / 1e15
    assert least_s < extra_s < 4 * least_s
    assert run.metrics["mean_tpot_ms"] == pytest.approx(as_text.metrics["mean_tpot_ms"])


def test_the_breakdown_has_the_encoder():
    run = simulate(SERVER, IMAGES)
    ((pool, _, records),) = run.pools.values()
    items = pool.cost.itemise(batches_of(pool, records, 0))
    (attention,) = (item for item in items if isinstance(item.op, ops.EncoderAttention))
    assert (attention.op.point, attention.times) == ((2, 4 * TOKENS), 27)


def test_images_of_mixed_sizes_attend_apart():
    (pool,) = Deployment(SERVER).pools

    def seconds(*encodes):
        return pool.cost.seconds([Batch(chunks=[(4096, 0)], encodes=list(encodes))])

    assert seconds((1, 3900), (3, 192)) > 1.2 * seconds((4, 4092)) > 1.2 * seconds()


@pytest.mark.parametrize(
    "options",
    [
        {"max_num_batched_tokens": 512},
        {"pp": 2},
        {"prefill_replicas": 1},
        {"engine": "sglang"},
        {"model": "qwen3.5-397b-a17b", "attention_dp": 8},
    ],
)
def test_each_prompt_is_encoded_once(options):
    run = simulate(replace(SERVER, **options), replace(IMAGES, concurrency=4))
    assert encodes(run) == [(2, 2 * TOKENS)] * 12


def test_only_the_first_stage_encodes():
    (pool,) = Deployment(replace(SERVER, pp=2)).pools
    text, image = (
        pool.cost.stage_lines([Batch(chunks=[(1024, 0)], encodes=encodes)])[0]
        for encodes in ([], [(1, TOKENS)])
    )
    assert image[0] > text[0]
    assert image[1] == text[1]


def test_a_prefix_hit_that_covers_an_image_skips_it():
    repeating = replace(IMAGES, distinct_prompts=3)
    assert len(encodes(simulate(SERVER, repeating))) == 3
    assert len(encodes(simulate(replace(SERVER, enable_prefix_caching=False), repeating))) == 12
    assert len(encodes(simulate(SERVER, replace(IMAGES, prefix_len=2048)))) == 12


def test_a_chat_keeps_its_images_and_encodes_the_new_ones():
    run = simulate(SERVER, replace(IMAGES, turns="3"))
    turn = 200 + 2 * TOKENS
    assert run.workload.input_tokens[:3].tolist() == [turn, 2 * turn + 8, 3 * turn + 16]
    assert encodes(run) == [(2, 2 * TOKENS)] * 12
    assert run.requests["prefix_hit_tokens"][2] > 1.9 * turn


def test_a_written_load_gives_the_same_run_and_suits_another_model(tmp_path):
    run = simulate(SERVER, IMAGES)
    run.requests.to_csv(ran := tmp_path / "ran.csv", index=False)
    export_trace(IMAGES, exported := tmp_path / "exported.parquet")
    for path in (ran, exported):
        assert simulate(SERVER, Traffic(trace=path)).metrics == run.metrics
        other = simulate(replace(SERVER, model="gemma-3-27b"), Traffic(trace=path))
        assert set(other.workload.input_tokens) == {200 + 2 * 256}
    assert simulate(SERVER, build_workload(IMAGES)).metrics == run.metrics
    assert simulate(SERVER, run.workload).metrics == run.metrics


@pytest.mark.parametrize(
    ("header", "rows", "flags", "images"),
    [
        ("images,image_size", ["2,1024x768", "0,", "1,512"], {}, [2 * TOKENS, 0, 256]),
        ("Num Images,Image Size", ["1,1024 × 768", ",512"], {}, [TOKENS, 0]),
        ("image_width,image_height", ["1024,768", ","], {}, [TOKENS, 0]),
        ("image_size", ["512X512", ""], {"images_per_request": 3}, [768, 0]),
        ("images", ["1", "2"], {"image_size": "512"}, [256, 512]),
        ("other", ["a"], {"images_per_request": 1, "image_size": "512"}, [256]),
        ("images,image_size", ["1,512", "2,512"], {"repeat": 2, "head": 1}, [256, 256]),
    ],
)
def test_trace_columns(tmp_path, header, rows, flags, images):
    traffic = Traffic(trace=written(tmp_path, header, *rows), **flags)
    assert (simulate(SERVER, traffic).workload.input_tokens - 100).tolist() == images


@pytest.mark.parametrize(
    ("header", "row", "flags", "message"),
    [
        ("images", "1", {}, "line 2, column images: '1' counts images of no size. Give --image"),
        ("images,image_size", "1,", {}, "counts images of no size"),
        ("image_size", "large", {}, "is no size"),
        ("image_size", "0x512", {}, "has a side of 0"),
        ("image_size", "70000", {}, "over the limit"),
        ("image_width", "512", {}, "no column image_height"),
        ("image_width,image_height", "512,", {}, "is no height"),
        ("image_size,image_tokens", "512,101", {}, "more than the whole prompt"),
        ("image_size", "512", {"image_size": "256"}, "--image-size does not apply"),
        ("images", "1", {"images_per_request": 1}, "--images-per-request does not apply"),
        ("images", "0", {"image_size": "256"}, "--image-size does not apply"),
        ("other", "a", {"image_size": "256"}, "--image-size does not apply"),
    ],
)
def test_bad_columns(tmp_path, header, row, flags, message):
    with pytest.raises(InputError, match=message):
        build_workload(Traffic(trace=written(tmp_path, header, row), **flags))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"image_size": None}, "needs --image-size"),
        ({"images_per_request": None}, "--image-size does not apply"),
        ({"image_size": "1080p"}, "give WIDTHxHEIGHT"),
        ({"images_per_request": 10_000, "image_size": "4096"}, "fewer or smaller images"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(InputError, match=message):
        simulate(SERVER, replace(IMAGES, **flags))


def test_a_model_without_a_tower_refuses_images():
    with pytest.raises(InputError, match="has no vision tower"):
        simulate(replace(SERVER, model="llama-3.1-8b"), IMAGES)


def test_chats_with_images_need_the_model():
    with pytest.raises(InputError, match="--requests writes this load"):
        build_workload(replace(IMAGES, turns="2"))


def test_a_vision_model_under_text_says_so():
    assert "text only" in simulate(SERVER, TEXT).to_dict()["notes"][0]
    assert not simulate(SERVER, IMAGES).notes
    assert not simulate(replace(SERVER, model="llama-3.1-8b"), TEXT).notes


def test_a_search_sees_the_tokens_and_keeps_the_images():
    search = Search(model=SERVER.model, gpu=SERVER.gpu)
    load = Load(replace(IMAGES, concurrency=None), search, load_model(SERVER.model).views)
    assert load.lengths.prompt == 200 + 2 * TOKENS
    assert np.array_equal(load.short(1, 40, share=0.25, ramp_s=0).images.views, [2] * 10)


def test_measuring_covers_the_encoder():
    _, ranges = planned(Measuring(model=SERVER.model, gpu="h200", dry_run=True))
    assert any(isinstance(each.low, ops.EncoderAttention) for each in ranges)
