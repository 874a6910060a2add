format: 1
name: l4
devices: [NVIDIA L4]
sm: 89
memory_gib: 22.0
memory_gb_s: 300
tflops: {bf16: 121, fp8: 242}
link_gb_s: 32
link_domain: 8
network_gb_s: 12.5
host_gb_s: 32
