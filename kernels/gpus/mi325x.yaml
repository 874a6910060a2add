format: 1
name: mi325x
devices: [AMD Instinct MI325X, AMD Instinct MI325 OAM]
vendor: amd
family: amd
memory_gib: 255.6
driver_memory_mib: 261824
memory_gb_s: 6000
tflops: {bf16: 1307, fp8: 2610, int8: 2610}
best_gemm_tflops: 785
topology: mesh
link_gb_s: 448
link_domain: 8
gpus_per_node: 8
network_gb_s: 50
host_gb_s: 64
power_w: {limit: 1000, idle: 140, loaded: 210}
assumed: [tflops.int8, network_gb_s, power_w.loaded]
