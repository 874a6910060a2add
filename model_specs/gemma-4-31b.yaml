format: 1
name: gemma-4-31b
hub_ids: [google/gemma-4-31B-it]
layers: 60
hidden: 5376
vocabulary: 262144
context: 262144
tied: true
quant: bf16
bf16_draft: [nvfp4]
blocks:
  - type: gqa
    count: 50
    heads: 32
    kv_heads: 16
    head_dim: 256
    window: 1024
    qk_norm: per_head
    formats: {nvfp4: {qkv: bf16, output: bf16}}
  - type: mlp
    count: 60
    width: 21504
  - type: gqa
    count: 10
    heads: 32
    kv_heads: 4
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
    - {inputs: 1152, outputs: 5376}
  other_parameters: 23592960
  min_tokens: 280
  max_tokens: 280
