format: 1
name: gemma-2-27b
hub_ids: [google/gemma-2-27b-it]
layers: 46
hidden: 4608
vocabulary: 256000
context: 8192
tied: true
quant: bf16
blocks:
  - type: gqa
    count: 23
    heads: 32
    kv_heads: 16
    head_dim: 128
    window: 4096
  - type: mlp
    count: 46
    width: 36864
  - type: gqa
    count: 23
    heads: 32
    kv_heads: 16
    head_dim: 128
