# Without the optional bridges.
format: 1
name: a100-pcie-40gb
devices: [NVIDIA A100-PCIE-40GB]
vendor: nvidia
family: ampere
sm: 80
memory_gib: 39.4
driver_memory_mib: 40960
memory_gb_s: 1555
tflops: {bf16: 312, int8: 624}
best_gemm_tflops: 256
topology: pcie
link_gb_s: 32
link_domain: 8
gpus_per_node: 8
network_gb_s: 25
host_gb_s: 32
power_w: {limit: 250, idle: 35, loaded: 53}
assumed: [best_gemm_tflops, network_gb_s, power_w.loaded]
