format: 1
name: nemotron-3-nano-30b-a3b
hub_ids: [nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16]
layers: 52
hidden: 2688
vocabulary: 131072
context: 262144
rotary: []
quant: bf16
bf16_draft: [nvfp4]
blocks:
  - type: mamba2
    count: 23
    heads: 64
    key_heads: 8
    key_dim: 128
    value_dim: 64
  - type: moe
    count: 23
    experts: 128
    top_k: 6
    width: 1856
    gated: false
  - type: shared_expert
    count: 23
    width: 3712
    gated: false
  - type: gqa
    count: 6
    heads: 32
    kv_heads: 2
    head_dim: 128
    formats: {nvfp4: {qkv: bf16, output: bf16}}
