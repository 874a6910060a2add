format: 1
name: gb200
devices: [NVIDIA GB200]
sm: 100
memory_gib: 184.0
memory_gb_s: 8000
tflops: {bf16: 2500, fp8: 5000, fp4: 10000}
link_gb_s: 900
link_domain: 72
network_gb_s: 50
host_gb_s: 450
