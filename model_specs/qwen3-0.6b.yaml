format: 1
name: qwen3-0.6b
hub_ids: [Qwen/Qwen3-0.6B]
layers: 28
hidden: 1024
vocabulary: 151936
context: 40960
tied: true
quant: bf16
blocks:
  - type: gqa
    count: 28
    heads: 16
    kv_heads: 8
    head_dim: 128
    qk_norm: per_head
  - type: mlp
    count: 28
    width: 3072
