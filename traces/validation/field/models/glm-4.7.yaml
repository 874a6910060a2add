format: 1
name: glm-4.7
layers: 92
hidden: 5120
vocabulary: 151552
context: 202752
bf16_draft:
- nvfp4
blocks:
- type: gqa
  count: 92
  heads: 96
  kv_heads: 8
  head_dim: 128
  qk_norm: per_head
- type: mlp
  count: 3
  width: 12288
- type: moe
  count: 89
  experts: 160
  top_k: 8
  width: 1536
- type: shared_expert
  count: 89
  width: 1536
