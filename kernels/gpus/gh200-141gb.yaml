format: 1
name: gh200-141gb
devices: [NVIDIA GH200 144G HBM3e]
vendor: nvidia
family: hopper
sm: 90
memory_gib: 142.5
driver_memory_mib: 146831
memory_gb_s: 4800
tflops: {bf16: 989, fp8: 1979, int8: 1979}
best_gemm_tflops: 854
topology: none
gpus_per_node: 1
network_gb_s: 50
host_gb_s: 450
power_w: {limit: 700, idle: 85, loaded: 134}
assumed: [tflops.int8, gpus_per_node, network_gb_s, host_gb_s, power_w]
