format: 1
name: gb300
devices: [NVIDIA GB300]
sm: 103
memory_gib: 276.6
memory_gb_s: 8000
tflops: {bf16: 2500, fp8: 5000, fp4: 15000}
link_gb_s: 900
link_domain: 72
network_gb_s: 100
host_gb_s: 450
