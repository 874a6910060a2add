format: 1
name: glm-4.5-air
layers: 46
hidden: 4096
vocabulary: 151552
context: 131072
bf16_draft:
- nvfp4
blocks:
- type: gqa
  count: 46
  heads: 96
  kv_heads: 8
  head_dim: 128
- type: mlp
  count: 1
  width: 10944
- type: moe
  count: 45
  experts: 128
  top_k: 8
  width: 1408
- type: shared_expert
  count: 45
  width: 1408
