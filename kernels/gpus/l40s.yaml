format: 1
name: l40s
devices: [NVIDIA L40S]
vendor: nvidia
family: ampere
sm: 89
memory_gib: 44.4
driver_memory_mib: 46068
memory_gb_s: 864
tflops: {bf16: 362, fp8: 733, int8: 733}
best_gemm_tflops: 258
topology: pcie
link_gb_s: 32
link_domain: 8
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 32
power_w: {limit: 350, idle: 83, loaded: 108}
assumed: [network_gb_s, power_w.loaded]
