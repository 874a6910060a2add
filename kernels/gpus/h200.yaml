format: 1
name: h200
devices: [NVIDIA H200]
sm: 90
memory_gib: 139.8
memory_gb_s: 4800
tflops: {bf16: 989, fp8: 1978}
link_gb_s: 450
link_domain: 8
network_gb_s: 50
host_gb_s: 64
