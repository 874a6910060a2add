# The local CPU, for measuring without a GPU. Its peaks lie above any real CPU's, so that the
# roofline never cuts a measured time. It is simulated from its own tables alone.
format: 1
name: cpu
sm: 0
memory_gib: 64
memory_gb_s: 16000
tflops: {bf16: 500, fp8: 1000}
link_gb_s: 16000
link_domain: 64
gpus_per_node: 64
