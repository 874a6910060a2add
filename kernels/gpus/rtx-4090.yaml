# The bf16 and FP8 peaks are those with FP32 accumulation.
format: 1
name: rtx-4090
devices: [NVIDIA GeForce RTX 4090]
vendor: nvidia
family: geforce
sm: 89
memory_gib: 23.5
driver_memory_mib: 24564
memory_gb_s: 1008
tflops: {bf16: 165, fp8: 330, int8: 660}
best_gemm_tflops: 179
topology: pcie
link_gb_s: 32
link_domain: 8
gpus_per_node: 8
network_gb_s: 12.5
host_gb_s: 32
power_w: {limit: 450, idle: 10, loaded: 61}
assumed: [tflops.int8, network_gb_s, power_w.loaded]
