"""Small tables and timing files for the tests. Their times are made up."""

import pandas as pd

from servesim.hardware.gpu import load_gpu
from servesim.kernels.locking import LOCK_FILE
from servesim.kernels.table import Table
from servesim.ops import Gemm, Quant

H200, B200 = load_gpu("h200"), load_gpu("b200")
GEMM = Gemm(1, 4096, 4096, Quant.BF16)


def table_of(seconds_by_op, gpu="h200", **notes):
    rows = [vars(op) | {"seconds": seconds} | notes for op, seconds in seconds_by_op.items()]
    return Table.of(gpu, type(next(iter(seconds_by_op))), pd.DataFrame(rows))


def times_of(*tables):
    return {
        (op, kernel): seconds
        for table in tables
        for op, kernel, seconds in zip(
            table.ops(), table.rows["kernel"], table.rows["seconds"], strict=True
        )
    }


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.name != LOCK_FILE}


def log_case(routine, flops, ms_by_backend, *extra_lines, **arguments):
    """One case as FlashInfer's benchmark prints it with -vv."""
    arguments = {"routine": routine, "case_tag": "a, m=7", "backends": [*ms_by_backend]} | arguments
    lines = [
        f"[INFO] args = Namespace({', '.join(f'{k}={v!r}' for k, v in arguments.items())})",
        f"[INFO] Running test{routine}",
        "[INFO] FlashInfer version: 0.3.1",
        "[VVERBOSE] gpu_name = 'NVIDIA_B200'",
        *extra_lines,
    ]
    lines += [
        f"[PERF] {backend[:15]:<15}:: median time {ms:.3f} ms; std 0.001 ms; achieved tflops "
        f"{flops / ms / 1e9:.3f} TFLOPs/sec; achieved tb_per_sec 0.500 TB/sec"
        for backend, ms in ms_by_backend.items()
    ]
    return "\n".join(lines) + "\n"


ATTENTION = {"s_kv": 1024, "num_qo_heads": 64, "num_kv_heads": 8, "head_dim_qk": 128}
LOG_CASES = [
    log_case(
        "BatchPrefillWithPagedKVCacheWrapper",
        64 * 256 * (100**2 + 700**2),
        {"fa2": 0.03141, "cudnn": 0.02718},
        "[VVERBOSE] actual_seq_lens_q.flatten() = tensor([100,\n        700], dtype=torch.int32)",
        batch_size=2,
        s_qo=1024,
        causal=True,
        random_actual_seq_len=True,
        **ATTENTION,
    ),
    log_case(
        "BatchDecodeWithPagedKVCacheWrapper",
        4 * 16 * 1024 * 64 * 128,
        {"fa2": 0.05512, "cudnn": 0.01377, "trtllm-gen-native": 0.01449},
        "[ERROR] Output tensor mismatch between backends fa2 and cudnn: 5 / 8 elements differ",
        batch_size=16,
        **ATTENTION,
    ),
    log_case(
        "cutlass_fused_moe",
        6 * 64 * 2 * 1024 * 2048,
        {"cutlass": 0.04449},
        num_tokens=64,
        hidden_size=1024,
        intermediate_size=2048,
        num_experts=8,
        top_k=2,
        local_num_experts=None,
        cutlass_variant="fp8",
        tp_size=2,
        ep_size=4,
    ),
    log_case(
        "mm_fp4", 2 * 4 * 1024 * 7168, {"cudnn": 0.0127, "cutlass": 0.00621}, m=4, n=1024, k=7168
    ),
]
LOG = "".join(LOG_CASES)

FLASHINFER_CSV = """\
routine,median_time,std_time,tflops,backend,batch_size,s_qo,s_kv,num_qo_heads,num_kv_heads,\
head_dim_qk,causal,random_actual_seq_len,num_tokens,hidden_size,intermediate_size,num_experts,\
top_k,cutlass_variant,tp_size,ep_size,num_tokens,top_k,case_tag
BatchPrefillWithPagedKVCacheWrapper,0.02718,0.001,301.398,cudnn,2,1024,1024,64,8,128,True,True,,,,,,,,,,,a
cutlass_fused_moe,0.04449,0.001,36.202,cutlass,,,,,,,,,64,1024,2048,8,2,fp8,2,4,64,2,a, b
rmsnorm,0.004,0.001,0.1,cuda,32,,,,,,,,,4096,,,,,,,,,c
"""

MOE_CSV = (
    "framework,version,device,op_name,kernel_source,moe_dtype,num_tokens,hidden_size,inter_size,"
    "topk,num_experts,moe_tp_size,moe_ep_size,distribution,latency\n"
) + "".join(
    f"TRTLLM,0.20.0,NVIDIA H200,moe,flow,float16,{tokens},4096,14336,2,8,2,1,uniform,{ms}\n"
    for tokens, ms in {1: 0.21, 4: 0.7, 16: 0.71, 64: 2.5, 256: 0.8, 1024: 1.6, 8192: 11.5}.items()
)

TESTLIST = """\
# Dense
--routine bmm_fp8 --m 8 --n 4096 --k 1024 --batch_size 4 --backend cudnn cublas --refcheck -vv

--routine BatchMLAPagedAttentionWrapper --batch_size 16 --s_kv 1024 --num_qo_heads 128 \
--head_dim_ckv 512 --head_dim_kpe 64 --kv_dtype fp8_e4m3 --case_tag 'Deep Seek'
--routine rmsnorm --batch_size 32 --hidden_size 4096
"""


NCCL_US = {0: 9.5, 2**20: 40.25, 2**24: 200.5, 2**28: 3000}


def nccl_output(
    redop="sum",
    bus_factor=1.5,
    hosts="aaaa",
    title="",
    device="NVIDIA H200",
    header="",
    times_us=NCCL_US,
):
    lines = [title, f"# nThread 1 nGpus 1 minBytes 0 {header}", "# Using devices"]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid 77 on {host} device  0 [0000:1b:00] {device}"
        for rank, host in enumerate(hosts)
    ]
    lines.append("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong")
    for size, us in times_us.items():
        figures = f"{us} {size / us / 1e3:.2f} {size / us / 1e3 * bus_factor:.2f} 0"
        lines.append(f"  {size} {size // 4} float {redop} -1 {figures} {figures}")
    return "\n".join(lines) + "\n"
