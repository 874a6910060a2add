format: 1
name: gpt-oss-120b
hub_ids: [openai/gpt-oss-120b]
layers: 36
hidden: 2880
vocabulary: 201088
context: 131072
quant: mxfp4
blocks:
  - type: gqa
    count: 18
    heads: 64
    kv_heads: 8
    head_dim: 64
    window: 128
    formats: {mxfp4: {qkv: bf16, output: bf16}}
  - type: moe
    count: 36
    experts: 128
    top_k: 4
    width: 2880
  - type: gqa
    count: 18
    heads: 64
    kv_heads: 8
    head_dim: 64
    formats: {mxfp4: {qkv: bf16, output: bf16}}
