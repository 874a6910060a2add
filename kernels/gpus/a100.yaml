format: 1
name: a100
devices: [NVIDIA A100-SXM4-80GB]
vendor: nvidia
family: ampere
sm: 80
memory_gib: 79.2
driver_memory_mib: 81920
memory_gb_s: 2039
tflops: {bf16: 312, int8: 624}
best_gemm_tflops: 269
topology: switch
link_gb_s: 300
link_domain: 8
gpus_per_node: 8
network_gb_s: 25
host_gb_s: 32
power_w: {limit: 400, idle: 63, loaded: 91}
assumed: [power_w.loaded]
