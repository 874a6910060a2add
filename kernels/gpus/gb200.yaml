format: 1
name: gb200
devices: [NVIDIA GB200]
vendor: nvidia
family: blackwell
sm: 100
memory_gib: 184.0
driver_memory_mib: 189471
memory_gb_s: 8000
tflops: {bf16: 2500, fp8: 5000, fp4: 10000, int8: 5000}
best_gemm_tflops: 1829
topology: switch
link_gb_s: 900
link_domain: 72
gpus_per_node: 4
network_gb_s: 50
host_gb_s: 450
power_w: {limit: 1200, idle: 168, loaded: 252}
assumed: [power_w.loaded]
