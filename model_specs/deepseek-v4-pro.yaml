format: 1
name: deepseek-v4-pro
hub_ids: [deepseek-ai/DeepSeek-V4-Pro]
layers: 61
hidden: 7168
vocabulary: 129280
context: 1048576
rotary:
  - {positions: 1048576, width: 64, value_bytes: 4}
quant: mxfp4
mtp: true
bf16_draft: [nvfp4]
blocks:
  - type: compressed
    count: 31
    heads: 128
    head_dim: 512
    rope_dim: 64
    q_rank: 1536
    output_groups: 16
    output_rank: 1024
    window: 128
    ratio: 128
    formats:
      mxfp4: {qkv: fp8_block, output: fp8_block}
      nvfp4: {qkv: fp8_block, output: fp8_block}
  - type: moe
    count: 61
    experts: 384
    top_k: 6
    width: 3072
  - type: shared_expert
    count: 61
    width: 3072
    formats: {mxfp4: {mlp: fp8_block}, nvfp4: {mlp: fp8_block}}
  - type: hyper_connection
    count: 122
    streams: 4
  - type: compressed
    count: 30
    heads: 128
    head_dim: 512
    rope_dim: 64
    q_rank: 1536
    output_groups: 16
    output_rank: 1024
    window: 128
    ratio: 4
    top_k: 1024
    index_heads: 64
    overlap: true
    formats:
      mxfp4: {qkv: fp8_block, output: fp8_block}
      nvfp4: {qkv: fp8_block, output: fp8_block}
