format: 1
name: b200
devices: [NVIDIA B200]
sm: 100
memory_gib: 178.3
memory_gb_s: 7700
tflops: {bf16: 2250, fp8: 4500, fp4: 9000}
link_gb_s: 900
link_domain: 8
network_gb_s: 50
host_gb_s: 64
