format: 1
name: l4
devices: [NVIDIA L4]
vendor: nvidia
family: ampere
sm: 89
memory_gib: 22.0
driver_memory_mib: 23034
memory_gb_s: 300
tflops: {bf16: 121, fp8: 242, int8: 242}
best_gemm_tflops: 91
topology: pcie
link_gb_s: 32
link_domain: 8
gpus_per_node: 8
network_gb_s: 12.5
host_gb_s: 32
power_w: {limit: 72, idle: 14, loaded: 29}
assumed: [network_gb_s, power_w.loaded]
