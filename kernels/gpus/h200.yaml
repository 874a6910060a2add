format: 1
name: h200
devices: [NVIDIA H200]
vendor: nvidia
family: hopper
sm: 90
memory_gib: 139.8
driver_memory_mib: 143771
memory_gb_s: 4800
tflops: {bf16: 989, fp8: 1978, int8: 1978}
best_gemm_tflops: 827
topology: switch
link_gb_s: 450
link_domain: 8
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 700, idle: 73, loaded: 123}
assumed: [power_w.loaded]
