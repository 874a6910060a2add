format: 1
name: gemma-4-26b-a4b
hub_ids: [google/gemma-4-26B-A4B]
layers: 30
hidden: 2816
vocabulary: 262144
context: 262144
tied: true
quant: bf16
bf16_draft: [nvfp4]
blocks:
  - type: gqa
    count: 25
    heads: 16
    kv_heads: 8
    head_dim: 256
    window: 1024
    qk_norm: per_head
    formats: {nvfp4: {qkv: bf16, output: bf16}}
  - type: mlp
    count: 30
    width: 2112
    formats: {nvfp4: {mlp: bf16}}
  - type: moe
    count: 30
    experts: 128
    top_k: 8
    width: 704
  - type: gqa
    count: 5
    heads: 16
    kv_heads: 2
    head_dim: 512
    qk_norm: per_head
    keys_are_values: true
    formats: {nvfp4: {qkv: bf16, output: bf16}}
vision:
  layers: 27
  hidden: 1152
  heads: 16
  head_dim: 72
  kv_heads: 16
  width: 4304
  gated: true
  patch: 16
  merge: 3
  projector:
    - {inputs: 1152, outputs: 2816}
  other_parameters: 23592960
  min_tokens: 280
  max_tokens: 280
