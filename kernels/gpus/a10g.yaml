# Not the A10, which has 125 TFLOP/s and a limit of 150 W.
format: 1
name: a10g
devices: [NVIDIA A10G]
vendor: nvidia
family: ampere
sm: 86
memory_gib: 22.0
driver_memory_mib: 23028
memory_gb_s: 600
tflops: {bf16: 70, int8: 140}
best_gemm_tflops: 67
topology: pcie
link_gb_s: 32
link_domain: 8
gpus_per_node: 8
network_gb_s: 12.5
host_gb_s: 32
power_w: {limit: 300, idle: 16, loaded: 58}
assumed: [tflops.int8, best_gemm_tflops, network_gb_s, power_w.loaded]
