format: 1
name: deepseek-v3.2
hub_ids: [deepseek-ai/DeepSeek-V3.2]
layers: 61
hidden: 7168
vocabulary: 129280
context: 163840
quant: fp8_block
mtp: true
bf16_draft: [nvfp4]
blocks:
  - type: mla
    count: 61
    heads: 128
    q_rank: 1536
    kv_rank: 512
    nope_dim: 128
    rope_dim: 64
    value_dim: 128
    top_k: 2048
    formats: {nvfp4: {qkv: bf16}}
  - type: indexer
    count: 61
    heads: 64
    head_dim: 128
    q_rank: 1536
    formats: {nvfp4: {qkv: bf16}}
  - type: mlp
    count: 3
    width: 18432
  - type: moe
    count: 58
    experts: 256
    top_k: 8
    width: 2048
  - type: shared_expert
    count: 58
    width: 2048
