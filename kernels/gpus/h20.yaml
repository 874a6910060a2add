format: 1
name: h20
devices: [NVIDIA H20]
vendor: nvidia
family: hopper
sm: 90
memory_gib: 95.0
driver_memory_mib: 97871
memory_gb_s: 4000
tflops: {bf16: 148, fp8: 296, int8: 296}
best_gemm_tflops: 141
topology: switch
link_gb_s: 450
link_domain: 8
gpus_per_node: 8
network_gb_s: 25
host_gb_s: 64
power_w: {limit: 500, idle: 73, loaded: 108}
assumed: [tflops.int8, best_gemm_tflops, power_w.loaded]
