# Without the optional bridges.
format: 1
name: a100-pcie
devices: [NVIDIA A100 80GB PCIe]
vendor: nvidia
family: ampere
sm: 80
memory_gib: 79.2
driver_memory_mib: 81920
memory_gb_s: 1935
tflops: {bf16: 312, int8: 624}
best_gemm_tflops: 256
topology: pcie
link_gb_s: 32
link_domain: 8
gpus_per_node: 8
network_gb_s: 25
host_gb_s: 32
power_w: {limit: 300, idle: 45, loaded: 66}
assumed: [network_gb_s, power_w.loaded]
