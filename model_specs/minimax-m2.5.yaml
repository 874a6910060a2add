format: 1
name: minimax-m2.5
hub_ids: [MiniMaxAI/MiniMax-M2.5]
layers: 62
hidden: 3072
vocabulary: 200064
context: 196608
rotary:
  - {positions: 196608, width: 64}
quant: fp8_block
blocks:
  - type: gqa
    count: 62
    heads: 48
    kv_heads: 8
    head_dim: 128
    qk_norm: across_heads
    formats: {nvfp4: {qkv: bf16, output: bf16}}
  - type: moe
    count: 62
    experts: 256
    top_k: 8
    width: 1536
