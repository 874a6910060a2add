format: 1
name: h100
devices: [NVIDIA H100 80GB HBM3, NVIDIA H100 SXM, NVIDIA H100]
sm: 90
memory_gib: 79.1
memory_gb_s: 3350
tflops: {bf16: 989, fp8: 1978}
link_gb_s: 450
link_domain: 8
network_gb_s: 50
host_gb_s: 64
