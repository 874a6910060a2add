format: 1
name: b300
devices: [NVIDIA B300 SXM6 AC, NVIDIA B300]
vendor: nvidia
family: blackwell
sm: 103
memory_gib: 267.7
driver_memory_mib: 275040
memory_gb_s: 7750
tflops: {bf16: 2250, fp8: 4500, fp4: 14000, int8: 153.5}
best_gemm_tflops: 1822
topology: switch
link_gb_s: 900
link_domain: 8
gpus_per_node: 8
network_gb_s: 100
host_gb_s: 128
power_w: {limit: 1100, idle: 186, loaded: 263}
assumed: [power_w.loaded]
