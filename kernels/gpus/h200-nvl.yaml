# With four-way bridges. For two-way ones, set link_domain to 2.
format: 1
name: h200-nvl
devices: [NVIDIA H200 NVL]
vendor: nvidia
family: hopper
sm: 90
memory_gib: 139.8
driver_memory_mib: 143771
memory_gb_s: 4800
tflops: {bf16: 835, fp8: 1671, int8: 1671}
topology: bridge
link_gb_s: 450
link_domain: 4
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 600, idle: 70, loaded: 112}
assumed: [tflops.int8, network_gb_s, power_w.loaded]
