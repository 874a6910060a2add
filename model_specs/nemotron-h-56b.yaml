format: 1
name: nemotron-h-56b
hub_ids: [nvidia/Nemotron-H-56B-Base-8K]
layers: 118
hidden: 8192
vocabulary: 131072
context: 8192
rotary: []
quant: bf16
blocks:
  - type: mamba2
    count: 54
    heads: 256
    key_heads: 8
    key_dim: 256
    value_dim: 64
  - type: mlp
    count: 54
    width: 32768
    gated: false
  - type: gqa
    count: 10
    heads: 64
    kv_heads: 8
    head_dim: 128
