# The bf16 and FP8 peaks are those with FP32 accumulation.
format: 1
name: rtx-5090
devices: [NVIDIA GeForce RTX 5090]
vendor: nvidia
family: geforce
sm: 120
memory_gib: 31.3
driver_memory_mib: 32607
memory_gb_s: 1792
tflops: {bf16: 209.5, fp8: 419, fp4: 1676, int8: 838}
best_gemm_tflops: 209.5
topology: pcie
link_gb_s: 64
link_domain: 8
gpus_per_node: 8
network_gb_s: 12.5
host_gb_s: 64
power_w: {limit: 575, idle: 42, loaded: 79}
assumed: [tflops.int8, best_gemm_tflops, network_gb_s, power_w.loaded]
