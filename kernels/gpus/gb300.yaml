format: 1
name: gb300
devices: [NVIDIA GB300]
vendor: nvidia
family: blackwell
sm: 103
memory_gib: 276.6
driver_memory_mib: 284208
memory_gb_s: 8000
tflops: {bf16: 2500, fp8: 5000, fp4: 15000, int8: 165}
best_gemm_tflops: 2009
topology: switch
link_gb_s: 900
link_domain: 72
gpus_per_node: 4
network_gb_s: 100
host_gb_s: 450
power_w: {limit: 1400, idle: 209, loaded: 307}
assumed: [power_w.loaded]
