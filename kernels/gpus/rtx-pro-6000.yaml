# The Server Edition. The Workstation Edition has 1,792 GB/s.
format: 1
name: rtx-pro-6000
devices: [NVIDIA RTX PRO 6000 Blackwell Server Edition]
vendor: nvidia
family: geforce
sm: 120
memory_gib: 95.0
driver_memory_mib: 97887
memory_gb_s: 1597
tflops: {bf16: 468, fp8: 936, fp4: 1871, int8: 936}
best_gemm_tflops: 416
topology: pcie
link_gb_s: 64
link_domain: 8
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 600, idle: 21, loaded: 46}
assumed: [tflops, network_gb_s, power_w.loaded]
