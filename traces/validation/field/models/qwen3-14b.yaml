format: 1
name: qwen3-14b
layers: 40
hidden: 5120
vocabulary: 151936
context: 40960
bf16_draft:
- nvfp4
blocks:
- type: gqa
  count: 40
  heads: 40
  kv_heads: 8
  head_dim: 128
  qk_norm: per_head
- type: mlp
  count: 40
  width: 17408
