format: 1
name: qwen3-235b-a22b
hub_ids: [Qwen/Qwen3-235B-A22B]
layers: 94
hidden: 4096
vocabulary: 151936
context: 40960
quant: bf16
blocks:
  - type: gqa
    count: 94
    heads: 64
    kv_heads: 4
    head_dim: 128
    qk_norm: per_head
  - type: moe
    count: 94
    experts: 128
    top_k: 8
    width: 1536
