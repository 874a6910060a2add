format: 1
name: deepseek-r1
hub_ids: [deepseek-ai/DeepSeek-R1, deepseek-ai/DeepSeek-R1-0528, deepseek-ai/DeepSeek-V3]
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
    formats: {nvfp4: {qkv: bf16, output: bf16}}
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
