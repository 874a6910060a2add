format: 1
name: glm-5.3-flash
hub_ids: [zai-org/GLM-5.3-Flash]
layers: 45
hidden: 4096
vocabulary: 154880
context: 1048576
quant: fp8_block
mtp: true
bf16_draft: [nvfp4]
blocks:
  - type: kimi_delta
    count: 34
    heads: 64
    key_heads: 64
    key_dim: 128
    value_dim: 128
    low_rank_gate: true
    formats: {fp8_block: {qkv: bf16, output: bf16}, nvfp4: {qkv: bf16, output: bf16}}
  - type: mlp
    count: 3
    width: 12288
  - type: hyper_connection
    count: 90
    streams: 4
  - type: mla
    count: 11
    heads: 64
    q_rank: 1536
    kv_rank: 512
    nope_dim: 256
    rope_dim: 0
    value_dim: 256
    top_k: 2048
    formats: {fp8_block: {kv_up: bf16}, nvfp4: {qkv: bf16, output: bf16}}
  - type: indexer
    count: 11
    heads: 32
    head_dim: 128
    q_rank: 1536
    pool: 4
    formats: {fp8_block: {qkv: bf16}, nvfp4: {qkv: bf16}}
  - type: moe
    count: 42
    experts: 288
    top_k: 8
    width: 2048
  - type: shared_expert
    count: 42
    width: 2048
    formats: {nvfp4: {mlp: bf16}}
vision:
  layers: 24
  hidden: 1024
  heads: 16
  head_dim: 64
  width: 4096
  gated: true
  patch: 14
  frames: 2
  merge: 2
  projector:
    - {inputs: 4096, outputs: 4096}
    - {inputs: 4096, outputs: 4096}
    - {inputs: 4096, outputs: 20480}
    - {inputs: 10240, outputs: 4096}
  min_tokens: 16
  max_tokens: 8000
