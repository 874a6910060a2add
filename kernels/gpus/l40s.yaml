format: 1
name: l40s
devices: [NVIDIA L40S]
sm: 89
memory_gib: 44.4
memory_gb_s: 864
tflops: {bf16: 362, fp8: 733}
link_gb_s: 32
link_domain: 8
network_gb_s: 50
host_gb_s: 32
