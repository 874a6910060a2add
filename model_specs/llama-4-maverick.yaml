format: 1
name: llama-4-maverick
hub_ids: [meta-llama/Llama-4-Maverick-17B-128E-Instruct]
layers: 48
hidden: 5120
vocabulary: 202048
context: 1048576
quant: bf16
blocks:
  - type: gqa
    count: 36
    heads: 40
    kv_heads: 8
    head_dim: 128
    chunk: 8192
  - type: mlp
    count: 24
    width: 16384
  - type: moe
    count: 24
    experts: 128
    top_k: 1
    width: 8192
  - type: shared_expert
    count: 24
    width: 8192
  - type: gqa
    count: 12
    heads: 40
    kv_heads: 8
    head_dim: 128
vision:
  layers: 34
  hidden: 1408
  heads: 16
  head_dim: 88
  width: 5632
  patch: 14
  merge: 2
  projector:
    - {inputs: 5632, outputs: 4096}
    - {inputs: 4096, outputs: 4096}
    - {inputs: 4096, outputs: 5120}
  other_parameters: 811008
  tiling: {view: 336, tile: 336, max_tiles: 16}
