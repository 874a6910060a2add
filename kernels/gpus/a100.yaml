format: 1
name: a100
devices: [NVIDIA A100-SXM4-80GB]
sm: 80
memory_gib: 79.2
memory_gb_s: 2039
tflops: {bf16: 312}
link_gb_s: 300
link_domain: 8
network_gb_s: 25
host_gb_s: 32
