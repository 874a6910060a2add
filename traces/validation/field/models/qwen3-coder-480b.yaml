format: 1
name: qwen3-coder-480b
layers: 62
hidden: 6144
vocabulary: 151936
context: 262144
bf16_draft:
- nvfp4
blocks:
- type: gqa
  count: 62
  heads: 96
  kv_heads: 8
  head_dim: 128
  qk_norm: per_head
- type: moe
  count: 62
  experts: 160
  top_k: 8
  width: 2560
