format: 1
name: gh200
devices: [NVIDIA GH200 480GB, NVIDIA GH200 120GB]
vendor: nvidia
family: hopper
sm: 90
memory_gib: 95.0
driver_memory_mib: 97871
memory_gb_s: 4000
tflops: {bf16: 989, fp8: 1979, int8: 1979}
best_gemm_tflops: 852
topology: none
gpus_per_node: 1
network_gb_s: 50
host_gb_s: 450
power_w: {limit: 700, idle: 85, loaded: 134}
assumed: [tflops.int8, network_gb_s, host_gb_s, power_w.loaded]
