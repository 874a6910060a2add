format: 1
name: gemma-3-27b
hub_ids: [google/gemma-3-27b-it]
layers: 62
hidden: 5376
vocabulary: 262208
context: 131072
rope_scaling: {type: linear, factor: 8, in_context: true}
rotary:
  - {positions: 131072, width: 128}
  - {positions: 1048576, width: 128}
tied: true
quant: bf16
blocks:
  - type: gqa
    count: 52
    heads: 32
    kv_heads: 16
    head_dim: 128
    window: 1024
    qk_norm: per_head
  - type: mlp
    count: 62
    width: 21504
  - type: gqa
    count: 10
    heads: 32
    kv_heads: 16
    head_dim: 128
    qk_norm: per_head
vision:
  layers: 27
  hidden: 1152
  heads: 16
  head_dim: 72
  width: 4304
  patch: 14
  merge: 4
  projector:
    - {inputs: 1152, outputs: 5376}
  other_parameters: 4718592
  tiling: {view: 896}
