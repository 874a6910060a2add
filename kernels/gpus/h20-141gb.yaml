format: 1
name: h20-141gb
devices: [NVIDIA H20-3e]
vendor: nvidia
family: hopper
sm: 90
memory_gib: 139.8
driver_memory_mib: 143771
memory_gb_s: 4800
tflops: {bf16: 148, fp8: 296, int8: 296}
best_gemm_tflops: 141
topology: switch
link_gb_s: 450
link_domain: 8
gpus_per_node: 8
network_gb_s: 25
host_gb_s: 64
power_w: {limit: 500, idle: 73, loaded: 108}
assumed: [tflops.int8, memory_gib, driver_memory_mib, memory_gb_s, best_gemm_tflops, network_gb_s, power_w]
