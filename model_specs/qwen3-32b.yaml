format: 1
name: qwen3-32b
hub_ids: [Qwen/Qwen3-32B]
layers: 64
hidden: 5120
vocabulary: 151936
context: 40960
quant: bf16
blocks:
  - type: gqa
    count: 64
    heads: 64
    kv_heads: 8
    head_dim: 128
    qk_norm: per_head
  - type: mlp
    count: 64
    width: 25600
