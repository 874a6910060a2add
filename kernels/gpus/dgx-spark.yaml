# The GB10 chip. The operating system shares its memory, and its CPU shares the power limit.
format: 1
name: dgx-spark
devices: [NVIDIA GB10]
vendor: nvidia
family: geforce
sm: 121
memory_gib: 119.6
memory_gb_s: 273
tflops: {bf16: 125, fp8: 250, fp4: 500, int8: 250}
topology: none
gpus_per_node: 1
network_gb_s: 25
host_gb_s: 136
power_w: {limit: 140, idle: 8, loaded: 18}
assumed: [tflops.bf16, tflops.fp8, tflops.int8, host_gb_s, power_w.loaded]
