format: 1
name: h100
devices: [NVIDIA H100 80GB HBM3, NVIDIA H100 SXM, NVIDIA H100]
vendor: nvidia
family: hopper
sm: 90
memory_gib: 79.1
driver_memory_mib: 81559
memory_gb_s: 3350
tflops: {bf16: 989, fp8: 1978, int8: 1978}
best_gemm_tflops: 838
topology: switch
link_gb_s: 450
link_domain: 8
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 700, idle: 74, loaded: 124}
