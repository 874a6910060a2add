format: 1
name: qwen3-8b
hub_ids: [Qwen/Qwen3-8B]
layers: 36
hidden: 4096
vocabulary: 151936
context: 40960
quant: bf16
blocks:
  - type: gqa
    count: 36
    heads: 32
    kv_heads: 8
    head_dim: 128
    qk_norm: per_head
  - type: mlp
    count: 36
    width: 12288
