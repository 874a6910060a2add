format: 1
name: mi355x
devices: [AMD Instinct MI355X, AMD Instinct MI355 OAM]
vendor: amd
family: amd
memory_gib: 287.9
driver_memory_mib: 294896
memory_gb_s: 8000
tflops: {bf16: 2500, fp8: 5000, fp4: 10100, int8: 5000}
best_gemm_tflops: 1565
topology: mesh
link_gb_s: 535.5
link_domain: 8
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 1400, idle: 193, loaded: 291}
assumed: [tflops.int8, network_gb_s, power_w.idle]
