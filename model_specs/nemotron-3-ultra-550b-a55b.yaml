format: 1
name: nemotron-3-ultra-550b-a55b
hub_ids: [nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16]
layers: 108
hidden: 8192
vocabulary: 131072
context: 262144
rotary: []
quant: bf16
mtp: true
blocks:
  - type: mamba2
    count: 48
    heads: 256
    key_heads: 8
    key_dim: 128
    value_dim: 64
  - type: moe
    count: 48
    experts: 512
    top_k: 22
    width: 5120
    gated: false
    latent: 2048
  - type: shared_expert
    count: 48
    width: 10240
    gated: false
  - type: gqa
    count: 12
    heads: 64
    kv_heads: 2
    head_dim: 128
