format: 1
name: granite-4.0-h-small
hub_ids: [ibm-granite/granite-4.0-h-small]
layers: 40
hidden: 4096
vocabulary: 100352
context: 131072
rotary: []
tied: true
quant: bf16
blocks:
  - type: mamba2
    count: 36
    heads: 128
    key_heads: 1
    key_dim: 128
    value_dim: 64
  - type: moe
    count: 40
    experts: 72
    top_k: 10
    width: 768
  - type: shared_expert
    count: 40
    width: 1536
  - type: gqa
    count: 4
    heads: 32
    kv_heads: 8
    head_dim: 128
