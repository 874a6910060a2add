format: 1
name: qwen3.5-122b-a10b
layers: 48
hidden: 3072
vocabulary: 248320
context: 262144
bf16_draft:
- nvfp4
blocks:
- type: gated_delta
  count: 36
  heads: 64
  key_heads: 16
  key_dim: 128
  value_dim: 128
- type: moe
  count: 48
  experts: 256
  top_k: 8
  width: 1024
- type: shared_expert
  count: 48
  width: 1024
- type: gqa
  count: 12
  heads: 32
  kv_heads: 2
  head_dim: 256
  qk_norm: per_head
  output_gate: true
