format: 1
name: a100-40gb
devices: [NVIDIA A100-SXM4-40GB]
vendor: nvidia
family: ampere
sm: 80
memory_gib: 39.4
driver_memory_mib: 40960
memory_gb_s: 1555
tflops: {bf16: 312, int8: 624}
topology: switch
link_gb_s: 300
link_domain: 8
gpus_per_node: 8
network_gb_s: 25
host_gb_s: 32
power_w: {limit: 400, idle: 63, loaded: 91}
assumed: [network_gb_s, power_w.loaded]
