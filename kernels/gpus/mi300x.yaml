format: 1
name: mi300x
devices: [AMD Instinct MI300X, AMD Instinct MI300X VF]
vendor: amd
family: amd
memory_gib: 191.9
driver_memory_mib: 196592
memory_gb_s: 5300
tflops: {bf16: 1307, fp8: 2610, int8: 2610}
best_gemm_tflops: 668
topology: mesh
link_gb_s: 448
link_domain: 8
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 750, idle: 152, loaded: 204}
assumed: [tflops.int8, network_gb_s, power_w.loaded]
