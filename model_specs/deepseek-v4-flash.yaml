format: 1
name: deepseek-v4-flash
hub_ids: [deepseek-ai/DeepSeek-V4-Flash]
layers: 43
hidden: 4096
vocabulary: 129280
context: 1048576
rotary:
  - {positions: 1048576, width: 64, value_bytes: 4}
  - {positions: 1048576, width: 64, value_bytes: 4}
quant: mxfp4
mtp: true
bf16_draft: [nvfp4]
blocks:
  - type: compressed
    count: 2
    heads: 64
    head_dim: 512
    rope_dim: 64
    q_rank: 1024
    output_groups: 8
    output_rank: 1024
    window: 128
    formats:
      mxfp4: {qkv: fp8_block, output: fp8_block}
      nvfp4: {qkv: fp8_block, output: fp8_block}
  - type: moe
    count: 43
    experts: 256
    top_k: 6
    width: 2048
  - type: shared_expert
    count: 43
    width: 2048
    formats: {mxfp4: {mlp: fp8_block}, nvfp4: {mlp: fp8_block}}
  - type: hyper_connection
    count: 86
    streams: 4
  - type: compressed
    count: 21
    heads: 64
    head_dim: 512
    rope_dim: 64
    q_rank: 1024
    output_groups: 8
    output_rank: 1024
    window: 128
    ratio: 4
    top_k: 512
    index_heads: 64
    overlap: true
    formats:
      mxfp4: {qkv: fp8_block, output: fp8_block}
      nvfp4: {qkv: fp8_block, output: fp8_block}
  - type: compressed
    count: 20
    heads: 64
    head_dim: 512
    rope_dim: 64
    q_rank: 1024
    output_groups: 8
    output_rank: 1024
    window: 128
    ratio: 128
    formats:
      mxfp4: {qkv: fp8_block, output: fp8_block}
      nvfp4: {qkv: fp8_block, output: fp8_block}
