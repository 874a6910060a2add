from contextlib import suppress
from math import nan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servesim.errors import InputError
from servesim.kernels.importers.flashinfer_cases import (
    ListedCase,
    arguments_of,
    read_testlist,
)
from servesim.ops import (
    BatchedGemm,
    DecodeAttention,
    Gemm,
    MlaDecode,
    Moe,
    PrefillAttention,
    Quant,
    Routing,
)
from tests.kernels.makers import (
    ATTENTION,
    B200,
    FLASHINFER_CSV,
    LOG,
    LOG_CASES,
    TESTLIST,
    log_case,
    nccl_output,
    times_of,
)

# Prompts of 100 and 700 tokens do the work of two of 500.
PREFILL = PrefillAttention(2, 500, Quant.BF16, 64, 8, 128, 128)
DECODE = DecodeAttention(16, 1024, Quant.BF16, 64, 8, 128)
MOE = Moe(64, 1024, 1024, 8, 2, 4, Quant.FP8, Routing.BALANCED)
FP4 = Gemm(4, 1024, 7168, Quant.NVFP4)
LOG_TIMES = {
    (PREFILL, "BatchPrefillWithPagedKVCacheWrapper fa2"): 31.41e-6,
    (PREFILL, "BatchPrefillWithPagedKVCacheWrapper cudnn"): 27.18e-6,
    (DECODE, "BatchDecodeWithPagedKVCacheWrapper fa2"): 55.12e-6,
    (DECODE, "BatchDecodeWithPagedKVCacheWrapper cudnn"): nan,
    (DECODE, "BatchDecodeWithPagedKVCacheWrapper trtllm-native"): 14.49e-6,
    (MOE, "cutlass_fused_moe cutlass"): 44.49e-6,
    (FP4, "mm_fp4 cudnn"): 12.7e-6,
    (FP4, "mm_fp4 cutlass"): 6.21e-6,
}


def close_to(times):
    return pytest.approx(times, rel=2e-4, nan_ok=True)


@pytest.mark.parametrize(
    "text",
    [
        LOG,
        "\ufeff" + LOG.replace("\n", "\r\n"),
        "$ python flashinfer_benchmark.py\n\n" + LOG.rstrip(),
        LOG.replace("ep_size=4", "ep_size=4, activation_type=<ActivationType.Swiglu: 3>"),
    ],
    ids=["clean", "windows", "pasted", "enum"],
)
def test_a_log_gives_unrounded_times_of_one_ranks_ops(read, text):
    imported = read(text)
    assert (imported.cases, imported.rows, imported.kept, imported.notes) == (4, 8, 7, [])
    assert {table.gpu for table in imported.tables} == {"b200"}
    assert times_of(*imported.tables) == close_to(LOG_TIMES)


@settings(max_examples=60)
@given(st.integers(len(LOG_CASES[0]), len(LOG)))
def test_a_truncated_log_gives_exactly_its_complete_cases(read, length):
    text = LOG[:length]
    whole = [case for case in LOG_CASES if case.rstrip() in text]
    imported = read(text)
    results = sum(case.count("[PERF]") for case in whole)
    assert times_of(*imported.tables) == close_to(dict(list(LOG_TIMES.items())[:results]))
    if "Namespace(r" in text[len("".join(whole)) :]:
        assert f"case at line {''.join(whole).count(chr(10)) + 1}" in imported.notes[0]


def test_results_never_go_to_the_case_before_theirs(read):
    imported = read(LOG_CASES[2] + LOG_CASES[3].partition("\n")[2])
    assert [op for op, _ in times_of(*imported.tables)] == [MOE]
    assert "-vv" in imported.notes[0]


def test_random_lengths_that_are_not_printed_follow_from_the_flops(read):
    (table,) = read(LOG_CASES[0].replace("tensor([100,", "tensor([100, ...,")).tables
    assert table.rows["length"].tolist() == pytest.approx([500, 500], rel=0.01)


def test_tflops_that_contradict_the_time_are_not_trusted(read):
    imported = read(log_case("mm_fp4", 9e9, {"cudnn": 0.0127}, m=4, n=1024, k=7168))
    assert list(times_of(*imported.tables).values()) == pytest.approx([13e-6])
    assert imported.ledger.suspect.total() == 1


@pytest.mark.parametrize(
    "text",
    [
        FLASHINFER_CSV,
        FLASHINFER_CSV.replace(",a\n", ',"a\n'),
        "My run\n\n" + FLASHINFER_CSV.replace(",", ";").replace(".", ","),
    ],
)
def test_the_csv_gives_the_same_ops_as_the_log(read, text):
    imported = read(text, B200)
    times = times_of(*imported.tables)
    assert (imported.rows, len(times)) == (3, 2)
    assert times == close_to({key: LOG_TIMES[key] for key in times})
    assert "rmsnorm" in next(iter(imported.ledger.dropped))


def test_the_csv_needs_a_gpu_and_names_a_bad_cell(read):
    with pytest.raises(InputError, match="--gpu"):
        read(FLASHINFER_CSV)
    with pytest.raises(InputError, match="line 3, column median_time: 'fast'"):
        read(FLASHINFER_CSV.replace("0.04449", "fast"), B200)


def test_a_cut_off_csv_row_is_named(read):
    imported = read(FLASHINFER_CSV.partition(",fp8")[0], B200)
    assert (imported.kept, imported.notes) == (1, ["Left out line 3: it is cut off."])


def moe(quant, ep=1):
    return Moe(32, 1024, 512, 64, 4, ep, quant, Routing.BALANCED)


SIZES = ATTENTION | {"m": 8, "n": 256, "k": 512, "head_dim_ckv": 512, "head_dim_kpe": 64}
SIZES |= {"num_tokens": 32, "hidden_size": 1024, "intermediate_size": 512}
SIZES |= {"num_experts": 64, "top_k": 4, "batch_size": 1}


@pytest.mark.parametrize(
    ("routine", "arguments", "op"),
    [
        (
            "BatchPrefillWithRaggedKVCacheWrapper",
            {"s_qo": 1024, "causal": True, "head_dim_qk": 192, "head_dim_vo": 128},
            PrefillAttention(1, 1024, Quant.BF16, 64, 8, 192, 128),
        ),
        ("BatchMLAPagedAttentionWrapper", {}, MlaDecode(1, 1024, Quant.BF16, 64)),
        ("bmm_fp8", {}, Gemm(8, 256, 512, Quant.FP8)),
        ("gemm_fp8_nt_groupwise", {}, Gemm(8, 256, 512, Quant.FP8_BLOCK)),
        (
            "group_gemm_fp8_nt_groupwise",
            {"group_size": 2},
            BatchedGemm(8, 256, 512, Quant.FP8_BLOCK, 2),
        ),
        ("mm_fp4", {"use_nvfp4": False}, Gemm(8, 256, 512, Quant.MXFP4)),
        ("trtllm_fp4_block_scale_moe", {"local_num_experts": 16}, moe(Quant.NVFP4, ep=4)),
        ("trtllm_fp4_block_scale_moe", {"fp4_mode": "mxfp4_bf16"}, moe(Quant.MXFP4)),
        ("trtllm_fp8_block_scale_moe", {}, moe(Quant.FP8_BLOCK)),
        ("trtllm_fp8_per_tensor_scale_moe", {}, moe(Quant.FP8)),
        ("cutlass_fused_moe", {}, moe(Quant.BF16)),
    ],
)
def test_each_routine_is_an_op(routine, arguments, op):
    assert arguments_of(SIZES | arguments | {"routine": routine}).op() == op


@pytest.mark.parametrize("arguments", [{"s_qo": 128, "causal": True}, {"s_qo": 1024}])
def test_prefill_that_is_not_a_whole_causal_prompt_is_not_taken_for_one(arguments):
    with pytest.raises(InputError, match="causal, with no cached prefix"):
        arguments_of(SIZES | arguments | {"routine": "BatchPrefillWithPagedKVCacheWrapper"}).op()


@pytest.mark.parametrize(
    "text", [TESTLIST, TESTLIST.replace(" --", "\xa0--").replace("\n", "\r\n")]
)
def test_a_test_list_keeps_its_routines(saved, text):
    cases, skipped = read_testlist(saved(text))
    assert cases == [
        ListedCase("bmm_fp8", BatchedGemm(8, 4096, 1024, Quant.FP8, 4)),
        ListedCase("BatchMLAPagedAttentionWrapper", MlaDecode(16, 1024, Quant.FP8, 128)),
    ]
    assert skipped == ["line 5: servesim has no op for the routine rmsnorm"]


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("--m 8", "--m abc", "line 2: --m is 'abc'"),
        ("--m 8", "--m -5", "line 2: --m is '-5'"),
        ("--m 8", "--m 1.5", "line 2: --m is '1.5'"),
        ("--m 8", "", "line 2: --m is required"),
        ("--batch_size 16", "", "line 4: --batch_size is required"),
        ("--kv_dtype", "--kv-dtype", "line 4: .* Did you mean --kv_dtype"),
        ("Seek'", "Seek", "line 4: no closing quotation"),
        ("--routine bmm_fp8", "", "line 2: --routine is required"),
        (TESTLIST, "# Nothing\n", "lists no case"),
    ],
)
def test_a_bad_test_list_names_the_line_and_cause(saved, good, bad, message):
    with pytest.raises(InputError, match=message):
        read_testlist(saved(TESTLIST.replace(good, bad)))


@st.composite
def damaged(draw, text):
    """`text` with a few batches replaced by awkward words or by its own other parts."""
    words = st.sampled_from(["", "0", "-1", "nan", "None", "9" * 30, *"'\"\\()[]=,\n\0"])
    own = st.sampled_from([*text.split(" "), *text.splitlines(keepends=True)])
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 1, 2, 5, 200]))
        text = text[:start] + draw(words | own | st.text(max_size=4)) + text[end:]
    return text


@settings(max_examples=150)
@given(damaged(LOG) | damaged(FLASHINFER_CSV) | damaged(nccl_output(device="NVIDIA B200")))
def test_a_damaged_file_gives_sound_rows_or_an_input_error(read, text):
    with suppress(InputError):
        for table in read(text, B200).tables:
            rows = table.rows
            assert (rows["seconds"].between(1e-12, 1e30) ^ (rows["failure"] != "")).all()
            assert all(op.bytes_moved > 0 for op in table.ops())


@settings(max_examples=200)
@given(damaged(TESTLIST))
def test_a_damaged_test_list_gives_sound_ops_or_an_input_error(saved, text):
    with suppress(InputError):
        assert all(case.op.flops > 0 for case in read_testlist(saved(text))[0])
