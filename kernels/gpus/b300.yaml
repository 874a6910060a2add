format: 1
name: b300
devices: [NVIDIA B300 SXM6 AC, NVIDIA B300]
sm: 103
memory_gib: 267.7
memory_gb_s: 7750
tflops: {bf16: 2250, fp8: 4500, fp4: 14000}
link_gb_s: 900
link_domain: 8
network_gb_s: 100
host_gb_s: 128
