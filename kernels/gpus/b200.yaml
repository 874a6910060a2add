format: 1
name: b200
devices: [NVIDIA B200]
vendor: nvidia
family: blackwell
sm: 100
memory_gib: 178.3
driver_memory_mib: 183359
memory_gb_s: 7700
tflops: {bf16: 2250, fp8: 4500, fp4: 9000, int8: 4500}
best_gemm_tflops: 1664
topology: switch
link_gb_s: 900
link_domain: 8
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 1000, idle: 192, loaded: 258}
