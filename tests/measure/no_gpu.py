"""Runs FlashInfer's Python on CPU tensors, as if on a GPU whose compiled kernels do nothing.

Given a compute capability, it calls every runner that suits an example, and prints a JSON list
of (op, kernel, error, compiled functions reached, torch's fills in a call).
It patches torch, so it needs its own process.
"""

import ast
import contextlib
import json
import os
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
from torch.overrides import TorchFunctionMode

DOWNLOADING = [
    "gen_trtllm_gen_fmha_module",
    "gen_trtllm_gen_fused_moe_sm100_module",
    "gen_trtllm_gen_gemm_module",
]
CUTE_DSL = {
    "gdn_decode": "gated_delta_rule_decode_pretranspose",
    "gdn_prefill": "chunk_gated_delta_rule",
}
TOP_LEVEL_CUTE_DSL = {
    "mm_bf16_fp8": "gemm/gemm_bf16_fp8.py",
    "mm_bf16_fp4": "gemm/gemm_bf16_fp4.py",
    "prepare_bf16_fp4_weights": "gemm/gemm_bf16_fp4.py",
    "fp8_paged_mqa_logits": "attn_scores/attn_scores.py",
    "recurrent_kda": "kda.py",
}
MINIMAX = {
    "msa_proxy_score": "proxy_score",
    "msa_topk_select": "sparse_topk_select",
    "msa_sparse_attention": "sparse_prefill",
    "msa_sparse_decode_attention": "sparse_decode",
}
FILLS = (torch.zeros, torch.zeros_like, torch.full, torch.Tensor.zero_, torch.Tensor.fill_)

reached, fills = [], []


class FakeDevice(str):
    type = "cuda"

    def __new__(cls):
        return super().__new__(cls, "cpu")


class Compiled:
    """A module, or a function or object of one, that records being called."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Compiled(f"{self._name}.{name}")

    def __call__(self, *arguments, **_keywords):
        reached.append(self._name)
        function = self._name.rpartition(".")[2]
        if "plan" in function:
            return ([0] * 16, 0) if "staged" in function else [0] * 16
        return 1024 if "size" in function else Compiled(self._name)


class OnCpu(TorchFunctionMode):
    def __torch_function__(self, function, _types, arguments=(), keywords=None):
        keywords = {name: v for name, v in (keywords or {}).items() if name != "pin_memory"}
        if "cuda" in str(keywords.get("device")):
            keywords["device"] = "cpu"
        if function in FILLS:
            fills.append(function.__name__)
        return function(*arguments, **keywords)


def fake_torch(sm):
    major, minor = divmod(sm, 10)
    os.environ["FLASHINFER_CUDA_ARCH_LIST"] = f"{major}.{minor}" + "a" * (major >= 9)
    os.environ["FLASHINFER_NO_DOWNLOAD"] = "1"
    gpu = SimpleNamespace(
        name="fake",
        major=major,
        minor=minor,
        multi_processor_count=132,
        total_memory=2**36,
        L2_cache_size=2**25,
        shared_memory_per_block_optin=227 * 1024,
        shared_memory_per_multiprocessor=228 * 1024,
    )
    stream = MagicMock(cuda_stream=0)
    torch.set_num_threads(1)
    torch.version.cuda = "13.0"
    vars(torch.cuda).update(
        get_device_properties=lambda *_: gpu,
        get_device_capability=lambda *_: (major, minor),
        get_device_name=lambda *_: gpu.name,
        current_blas_handle=lambda: 0,
        current_device=lambda: 0,
        current_stream=lambda *_, **__: stream,
        is_current_stream_capturing=lambda: False,
        synchronize=lambda *_: None,
        device=lambda *_: contextlib.nullcontext(),
        Event=MagicMock,
        MemPool=MagicMock,
        use_mem_pool=lambda *_, **__: contextlib.nullcontext(),
    )
    torch._C._cuda_getCurrentRawStream = lambda *_: 0
    torch.Tensor.is_cuda = True
    torch.Tensor.cuda = torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor
    torch.compile = lambda function, **_: function


def replace_everywhere(name, fake):
    """Modules hold their own references to what they import."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("flashinfer") and name in vars(module):
            setattr(module, name, fake)


def binder(file, name):
    """Stands in for a function or class that needs cuDNN or CuTe DSL, and takes what it takes."""
    source = Path(find_spec("flashinfer").origin).parent / file
    (node,) = (n for n in ast.parse(source.read_text()).body if getattr(n, "name", "") == name)
    methods = [n for n in node.body if isinstance(n, ast.FunctionDef)]
    for each in methods if isinstance(node, ast.ClassDef) else [node]:
        body = "pass" if each.name == "__init__" else f"return record('{name}')"
        each.body, each.decorator_list = ast.parse(body).body, []
    scope = {"torch": torch, "record": lambda name: reached.append(name) or MagicMock()}
    exec("from __future__ import annotations\n" + ast.unparse(node), scope)
    return scope[name]


def mxfp8_as_on_a_gpu(x, is_sf_swizzled_layout=True, **_):
    """For CPU tensors the library calls a host function, and gives bytes in place of FP8."""
    rows, groups = x.numel() // x.shape[-1], x.shape[-1] // 32
    if is_sf_swizzled_layout:
        rows, groups = rows + -rows % 128, groups + -groups % 4
    reached.append("mxfp8_quantize")
    values = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    return values, torch.empty(rows * groups, dtype=torch.uint8)


def fake_flashinfer(sm):
    import flashinfer
    from flashinfer.fused_moe import prepare
    from flashinfer.jit.core import JitSpec
    from flashinfer.mla._batch_mla._backends import trtllm_gen_backend  # noqa: F401

    JitSpec.build_and_load = lambda spec: Compiled(spec.name)
    flashinfer.autotune = lambda _on: contextlib.nullcontext()
    replace_everywhere("get_compute_capability", lambda _device: divmod(sm, 10))
    replace_everywhere("_check_mm_mxfp8_tensor_devices", lambda *_: None)
    replace_everywhere("setup_cubin_loader", lambda _path: None)
    for name in DOWNLOADING:
        spec = MagicMock(build_and_load=lambda name=name: Compiled(name))
        replace_everywhere(name, lambda *_, spec=spec, **__: spec)
    for phase in ("prefill", "decode"):
        name = f"cudnn_batch_{phase}_with_kv_cache"
        replace_everywhere(name, binder(f"cudnn/{phase}.py", name))
    for file, name in CUTE_DSL.items():
        sys.modules[f"flashinfer.{file}"] = SimpleNamespace(**{name: binder(f"{file}.py", name)})
    for name, file in TOP_LEVEL_CUTE_DSL.items():
        setattr(flashinfer, name, binder(file, name))
    prepare_fp4 = flashinfer.prepare_bf16_fp4_weights
    flashinfer.prepare_bf16_fp4_weights = lambda *a, **k: prepare_fp4(*a, **k) and a
    flashinfer.mamba.ssd_combined_fwd = binder("mamba/ssd_combined.py", "ssd_combined_fwd")
    flashinfer.attn_scores.FP8MQATopKWrapper = binder(
        "attn_scores/mqa_topk.py", "FP8MQATopKWrapper"
    )
    conv = SimpleNamespace(BLOCK_C=256, get_chunk_map_kernel=None, get_conv_kernel=Compiled("conv"))
    sys.modules["flashinfer.cute_dsl.causal_conv1d"] = conv
    for name, file in MINIMAX.items():
        setattr(flashinfer.msa_ops, name, binder(f"msa_ops/{file}.py", name))
    replace_everywhere("mxfp8_quantize", mxfp8_as_on_a_gpu)
    for name in ("bmm_fp8", "mm_fp4"):
        calls = {True: binder("gemm/gemm_base.py", name), False: getattr(flashinfer, name)}
        setattr(flashinfer, name, lambda *a, c=calls, **k: c[k["backend"] == "cudnn"](*a, **k))
    # These refuse a device whose type is not "cuda".
    on_cuda = SimpleNamespace(**vars(torch) | {"device": lambda _: FakeDevice()})
    checking = ("prepare_cutlass_nvfp4_weights", "prepare_cutlass_w4a16_weights")
    for name in (*checking, "_require_canonical_cutlass_bf16_weights"):
        setattr(prepare, name, patch.object(prepare, "torch", on_cuda)(getattr(prepare, name)))


def main(sm):
    fake_torch(sm)
    fake_flashinfer(sm)
    from scripts.example_ops import EXAMPLES
    from servesim.measure import runner
    from servesim.measure.flashinfer_runners import attention

    attention.WORKSPACE_BYTES = 2**25
    runner.load_runners("torch", "flashinfer")
    for op in EXAMPLES:
        for each in runner.RUNNERS.get(type(op), ()):
            if each.accepts(op, sm) and not each.kernel.startswith("torch"):
                error, filled = "", []
                try:
                    inputs = runner.PROBLEMS[type(op)].inputs(op, torch.device("cpu"))
                    with OnCpu():
                        call = each.prepare(op, *inputs)
                        reached.clear()
                        fills.clear()
                        output, filled = call.run(), list(fills)
                        output = call.decode(output)
                    if isinstance(output, torch.Tensor):
                        answer = runner.PROBLEMS[type(op)].reference(op, *inputs)
                        assert output.numel() == answer.numel(), (output.shape, answer.shape)
                except Exception:
                    error = traceback.format_exc(-3)
                yield str(op), each.kernel, error, list(reached), filled


if __name__ == "__main__":
    print(json.dumps(list(main(int(sys.argv[1])))))
