format: 1
name: minimax-m3
hub_ids: [MiniMaxAI/MiniMax-M3]
layers: 60
hidden: 6144
vocabulary: 200064
context: 1048576
rotary:
  - {positions: 1048576, width: 64}
quant: bf16
mtp: true
bf16_draft: [nvfp4]
blocks:
  - type: gqa
    count: 3
    heads: 64
    kv_heads: 4
    head_dim: 128
    qk_norm: per_head
    formats: {nvfp4: {qkv: mxfp8, output: mxfp8}}
  - type: mlp
    count: 3
    width: 12288
    formats: {nvfp4: {mlp: mxfp8}}
  - type: block_sparse
    count: 57
    heads: 64
    kv_heads: 4
    head_dim: 128
    index_heads: 4
    index_dim: 128
    top_k: 2048
    formats: {nvfp4: {qkv: mxfp8, output: mxfp8}}
  - type: moe
    count: 57
    experts: 128
    top_k: 4
    width: 3072
  - type: shared_expert
    count: 57
    width: 3072
    formats: {nvfp4: {mlp: mxfp8}}
vision:
  layers: 32
  hidden: 1280
  heads: 16
  head_dim: 80
  width: 5120
  patch: 14
  frames: 2
  merge: 2
  projector:
    - {inputs: 1280, outputs: 6144, rows: 4}
    - {inputs: 6144, outputs: 6144, rows: 4}
    - {inputs: 24576, outputs: 6144}
    - {inputs: 6144, outputs: 6144}
  min_tokens: 4
  max_tokens: 576
