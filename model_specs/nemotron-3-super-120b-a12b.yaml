format: 1
name: nemotron-3-super-120b-a12b
hub_ids: [nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8]
layers: 88
hidden: 4096
vocabulary: 131072
context: 262144
rotary: []
quant: fp8
kv: fp8
mtp: true
blocks:
  - type: mamba2
    count: 40
    heads: 128
    key_heads: 8
    key_dim: 128
    value_dim: 64
  - type: moe
    count: 40
    experts: 512
    top_k: 22
    width: 2688
    gated: false
    latent: 1024
  - type: shared_expert
    count: 40
    width: 5376
    gated: false
  - type: gqa
    count: 8
    heads: 32
    kv_heads: 2
    head_dim: 128
