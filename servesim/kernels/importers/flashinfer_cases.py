"""The cases of FlashInfer's benchmark as ops. Its log, CSV and test list all name these."""

import argparse
import shlex
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from math import sqrt
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NoReturn

from pydantic import Field

from servesim import ops
from servesim.errors import InputError
from servesim.files.documents import Excerpt, validated
from servesim.files.streams import read_text
from servesim.ops import Op, Quant

MAX_TESTLIST_BYTES = 2**22
QUARTILES_PER_DEVIATION = 1.349
"""The interquartile range of a normal distribution, in standard deviations."""

Size = Annotated[int, Field(gt=0, le=2**31)]


class Unsupported(InputError):
    """A valid case that is none of servesim's ops."""


class Arguments(Excerpt):
    """The benchmark's arguments that decide a time, with its defaults. 0 is a size not given."""

    routine: str
    backends: tuple[str, ...] = ()
    no_cuda_graph: bool = False
    batch_size: Size = 1
    s_qo: Size = 1
    s_kv: Size = 0
    num_qo_heads: Size = 0
    num_kv_heads: Size = 0
    head_dim_qk: Size = 0
    head_dim_vo: Size = 0
    head_dim_ckv: Size = 0
    head_dim_kpe: Size = 0
    kv_dtype: str = "bfloat16"
    causal: bool = False
    random_actual_seq_len: bool = False
    m: Size = 0
    n: Size = 0
    k: Size = 0
    group_size: Size = 1
    use_nvfp4: bool = True  # Logs from before this flag timed NVFP4.
    num_tokens: Size = 0
    hidden_size: Size = 0
    intermediate_size: Size = 0
    num_experts: Size = 0
    local_num_experts: Size = 0
    top_k: Size = 0
    tp_size: Size = 1
    ep_size: Size = 1
    cutlass_variant: Literal["base", "fp8", "nvfp4"] = "base"
    quantized_input: bool = False
    fp4_mode: Literal["nvfp4", "mxfp4_mxfp8", "mxfp4_bf16"] = "nvfp4"
    activation_type: str = "swiglu"

    def op(self) -> Op:
        """One rank's op. With random lengths, attention has their upper bound as its length."""
        return ROUTINES[self.routine](self)

    def has_random_lengths(self) -> bool:
        return self.random_actual_seq_len and ROUTINES[self.routine] in (_prefill, _decode)

    def kernel_name(self, backend: str) -> str:
        backend = backend.replace("trtllm-gen-native", "trtllm-native")  # Its name since 0.6.
        return f"{self.routine} {backend}" + (" quantized_input" if self.quantized_input else "")

    def ran_eagerly(self, backend: str) -> bool:
        """The benchmark never captures fa2, whatever its arguments say."""
        return self.no_cuda_graph or backend == "fa2"

    def sizes(self, *names: str) -> list[int]:
        for name in names:
            if name not in self.model_fields_set:
                raise InputError(f"--{name} is required.")
        return [getattr(self, name) for name in names]


class ListedCase(NamedTuple):
    routine: str
    op: Op


def arguments_of(values: Mapping[str, Any]) -> Arguments:
    """Check the arguments of one case. None stands for one that was not given."""
    routine = _ROUTINE_NAMES.get(str(values.get("routine")).lower())
    if routine is None and values.get("routine"):
        raise Unsupported(f"servesim has no op for the routine {str(values['routine'])[:60]}")
    given = {name: v for name, v in {**values, "routine": routine}.items() if v is not None}
    return validated(Arguments, given, "--")


def with_flops(op: Op, flops: float) -> Op:
    """The batch of equal lengths that does `flops`, as a batch of random lengths up to op's did."""
    batch, longest = op.point
    share = min(1.0, flops / op.flops)
    length = longest * (sqrt(share) if isinstance(op, ops.PrefillAttention) else share)
    return op.at(batch, max(1, round(length)))


def read_testlist(path: Path) -> tuple[list[ListedCase], list[str]]:
    """The cases of a test list, with one line of flags each, and why other lines were skipped."""
    cases, skipped, parser = [], [], _Parser()
    lines = read_text(path, MAX_TESTLIST_BYTES).split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if values := parser.values_of(line):
                arguments = arguments_of(values)
                cases.append(ListedCase(arguments.routine, arguments.op()))
        except Unsupported as reason:
            skipped.append(f"line {number}: {reason}")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    if not cases:
        cause = skipped[0] if skipped else "each line should start with --routine"
        raise InputError(f"{path} lists no case that servesim can run: {cause}.")
    return cases, skipped


class _Parser(argparse.ArgumentParser):
    """Takes prefixes of flags, as the benchmark does, and passes over flags that shape no op."""

    MAX_LINE = 4096

    def __init__(self) -> None:
        super().__init__(add_help=False)
        for name, field in Arguments.model_fields.items():
            if field.annotation is bool:
                self.add_argument(f"--{name}", action="store_true")
            else:
                self.add_argument(f"--{name}", nargs="+" if name == "backends" else None)

    def values_of(self, line: str) -> dict[str, Any]:
        if len(line) > self.MAX_LINE:
            self.error(f"the line is over the limit of {self.MAX_LINE} characters")
        try:
            words = shlex.split(line.replace("--activation-type", "--activation_type"), True)
        except ValueError as error:
            self.error(str(error).lower())
        known, others = self.parse_known_args(words)
        ours = str(known.routine).lower() in _ROUTINE_NAMES
        for word in (word for word in others if ours and word.startswith("--")):
            name = word.removeprefix("--").partition("=")[0].lower().replace("-", "_")
            if close := get_close_matches(name, Arguments.model_fields, n=1, cutoff=0.87):
                self.error(f"{word} is not a flag. Did you mean --{close[0]}?")
        return vars(known) if words else {}

    def error(self, message: str) -> NoReturn:
        raise InputError(message if message.endswith("?") else f"{message}.")


def _kv(a: Arguments) -> Quant:
    name = a.kv_dtype.lower().removeprefix("torch.")
    if name.startswith(("fp8", "float8")):
        return Quant.FP8
    if name in ("bfloat16", "float16"):
        return Quant.BF16
    raise Unsupported(f"servesim has no KV cache in {name[:60]}")


def _prefill(a: Arguments) -> Op:
    heads, kv_heads, dim = a.sizes("num_qo_heads", "num_kv_heads", "head_dim_qk")
    batch, length = a.sizes("batch_size", "s_kv")
    if not a.causal or a.s_qo != a.s_kv:
        raise Unsupported("servesim's prefill op is causal, with no cached prefix")
    return ops.PrefillAttention(batch, length, _kv(a), heads, kv_heads, dim, a.head_dim_vo or dim)


def _decode(a: Arguments) -> Op:
    if a.s_qo > 1:
        raise Unsupported("servesim's decode op has one new token for each request")
    batch, length = a.sizes("batch_size", "s_kv")
    if "MLA" in a.routine:
        shape = a.sizes("num_qo_heads", "head_dim_ckv", "head_dim_kpe")
        return ops.MlaDecode(batch, length, _kv(a), *shape)
    shape = a.sizes("num_qo_heads", "num_kv_heads", "head_dim_qk")
    return ops.DecodeAttention(batch, length, _kv(a), *shape)


def _gemm(a: Arguments, quant: Quant, batch: int = 1) -> Op:
    m, n, k = a.sizes("m", "n", "k")
    return ops.BatchedGemm(m, n, k, quant, batch) if batch > 1 else ops.Gemm(m, n, k, quant)


def _moe(a: Arguments, quant: Quant) -> Op:
    tokens, hidden, width, experts, top_k = a.sizes(
        "num_tokens", "hidden_size", "intermediate_size", "num_experts", "top_k"
    )
    # The benchmark's sizes are the whole layer's. Each family has its own flags to split it.
    cutlass = a.routine == "cutlass_fused_moe"
    tp, ep = (a.tp_size, a.ep_size) if cutlass else (1, experts // (a.local_num_experts or experts))
    if not ep or width % tp or experts % ep or top_k > experts:
        raise InputError("the experts do not fit --top_k, or do not split over the ranks.")
    matrices = 3 if "glu" in a.activation_type.lower() else 2
    # Its router scores are random and alike for all experts, which is nearest to balanced.
    routing = ops.Routing.BALANCED
    return ops.Moe(tokens, hidden, width // tp, experts, top_k, ep, quant, routing, matrices)


ROUTINES: dict[str, Callable[[Arguments], Op]] = {
    "BatchPrefillWithPagedKVCacheWrapper": _prefill,
    "BatchPrefillWithRaggedKVCacheWrapper": _prefill,
    "BatchDecodeWithPagedKVCacheWrapper": _decode,
    "BatchMLAPagedAttentionWrapper": _decode,
    "bmm_fp8": lambda a: _gemm(a, Quant.FP8, a.batch_size),
    "gemm_fp8_nt_groupwise": lambda a: _gemm(a, Quant.FP8_BLOCK),
    "group_gemm_fp8_nt_groupwise": lambda a: _gemm(a, Quant.FP8_BLOCK, a.group_size),
    "mm_fp4": lambda a: _gemm(a, Quant.NVFP4 if a.use_nvfp4 else Quant.MXFP4),
    "trtllm_fp4_block_scale_moe": lambda a: _moe(a, Quant(a.fp4_mode.partition("_")[0])),
    "trtllm_fp8_block_scale_moe": lambda a: _moe(a, Quant.FP8_BLOCK),
    "trtllm_fp8_per_tensor_scale_moe": lambda a: _moe(a, Quant.FP8),
    "cutlass_fused_moe": lambda a: _moe(a, Quant(a.cutlass_variant.replace("base", "bf16"))),
}
_ROUTINE_NAMES = {name.lower(): name for name in ROUTINES}
