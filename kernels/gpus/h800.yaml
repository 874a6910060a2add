format: 1
name: h800
devices: [NVIDIA H800]
vendor: nvidia
family: hopper
sm: 90
memory_gib: 79.1
driver_memory_mib: 81559
memory_gb_s: 3352
tflops: {bf16: 989, fp8: 1979, int8: 1979}
topology: switch
link_gb_s: 200
link_domain: 8
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 700, idle: 80, loaded: 129}
assumed: [tflops.int8, power_w.loaded]
