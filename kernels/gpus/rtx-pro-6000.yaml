format: 1
name: rtx-pro-6000
devices: [NVIDIA RTX PRO 6000 Blackwell Server Edition]
sm: 120
memory_gib: 95.0
memory_gb_s: 1597
tflops: {bf16: 468, fp8: 936, fp4: 1871}
link_gb_s: 64
link_domain: 8
network_gb_s: 50
host_gb_s: 64
