format: 1
name: glm-5
hub_ids: [zai-org/GLM-5, zai-org/GLM-5.1]
layers: 78
hidden: 6144
vocabulary: 154880
context: 202752
mtp: true
bf16_draft: [nvfp4]
quant: bf16
blocks:
  - type: mla
    count: 78
    heads: 64
    q_rank: 2048
    kv_rank: 512
    nope_dim: 192
    rope_dim: 64
    value_dim: 256
    top_k: 2048
    formats: {nvfp4: {qkv: bf16, output: bf16}}
  - type: indexer
    count: 78
    heads: 32
    head_dim: 128
    q_rank: 2048
    formats: {nvfp4: {qkv: bf16}}
  - type: mlp
    count: 3
    width: 12288
  - type: moe
    count: 75
    experts: 256
    top_k: 8
    width: 2048
  - type: shared_expert
    count: 75
    width: 2048
