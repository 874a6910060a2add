format: 1
name: deepseek-v4.1-flash
hub_ids: [deepseek-ai/DeepSeek-V4.1-Flash]
layers: 40
hidden: 5120
vocabulary: 129280
context: 1048576
rotary:
  - {positions: 1048576, width: 64, value_bytes: 4}
  - {positions: 1048576, width: 64, value_bytes: 4}
quant: mxfp4
mtp: true
blocks:
  - type: compressed
    count: 2
    heads: 64
    head_dim: 512
    rope_dim: 64
    q_rank: 1280
    output_groups: 8
    output_rank: 1024
    window: 128
    formats: {mxfp4: {qkv: fp8_block, output: fp8_block}}
  - type: moe
    count: 40
    experts: 384
    top_k: 6
    width: 2304
  - type: shared_expert
    count: 40
    width: 2304
    formats: {mxfp4: {mlp: fp8_block}}
  - type: hyper_connection
    count: 80
    streams: 4
  - type: layer_input
    count: 2
    width: 6144
    vocabulary: 0
    outputs: 25600
  - type: compressed
    count: 3
    heads: 64
    head_dim: 512
    rope_dim: 64
    q_rank: 1280
    output_groups: 8
    output_rank: 1024
    window: 128
    ratio: 2
    top_k: 512
    index_heads: 32
    formats: {mxfp4: {qkv: fp8_block, output: fp8_block}}
  - type: compressed
    count: 15
    heads: 64
    head_dim: 512
    rope_dim: 64
    q_rank: 1280
    output_groups: 8
    output_rank: 1024
    window: 128
    ratio: 2
    top_k: 512
    shares_kv: true
    formats: {mxfp4: {qkv: fp8_block, output: fp8_block}}
  - type: compressed
    count: 1
    heads: 64
    head_dim: 512
    rope_dim: 64
    q_rank: 1280
    output_groups: 8
    output_rank: 1024
    window: 128
    ratio: 1
    top_k: 512
    index_heads: 32
    formats: {mxfp4: {qkv: fp8_block, output: fp8_block}}
  - type: compressed
    count: 15
    heads: 64
    head_dim: 512
    rope_dim: 64
    q_rank: 1280
    output_groups: 8
    output_rank: 1024
    window: 128
    ratio: 1
    top_k: 512
    shares_kv: true
    formats: {mxfp4: {qkv: fp8_block, output: fp8_block}}
  - type: compressed
    count: 4
    heads: 64
    head_dim: 512
    rope_dim: 64
    q_rank: 1280
    output_groups: 8
    output_rank: 1024
    window: 128
    ratio: 1
    top_k: 512
    index_heads: 32
    shares_kv: true
    formats: {mxfp4: {qkv: fp8_block, output: fp8_block}}
vision:
  layers: 32
  hidden: 1024
  heads: 16
  head_dim: 64
  width: 2816
  gated: true
  patch: 14
  merge: 3
  projector:
    - {inputs: 9216, outputs: 5120}
    - {inputs: 5120, outputs: 5120}
  max_tokens: 1024
