format: 1
name: h100-nvl
devices: [NVIDIA H100 NVL]
vendor: nvidia
family: hopper
sm: 90
memory_gib: 93.1
driver_memory_mib: 95830
memory_gb_s: 3900
tflops: {bf16: 835, fp8: 1671, int8: 1671}
best_gemm_tflops: 488
topology: bridge
link_gb_s: 300
link_domain: 2
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 400, idle: 64, loaded: 92}
assumed: [tflops.int8, network_gb_s, power_w.loaded]
