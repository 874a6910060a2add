format: 1
name: qwen3-next-80b-a3b
layers: 48
hidden: 2048
vocabulary: 151936
context: 262144
bf16_draft:
- nvfp4
blocks:
- type: gated_delta
  count: 36
  heads: 32
  key_heads: 16
  key_dim: 128
  value_dim: 128
- type: moe
  count: 48
  experts: 512
  top_k: 10
  width: 512
- type: shared_expert
  count: 48
  width: 512
- type: gqa
  count: 12
  heads: 16
  kv_heads: 2
  head_dim: 256
  qk_norm: per_head
  output_gate: true
