format: 1
name: qwen3-30b-a3b
layers: 48
hidden: 2048
vocabulary: 151936
context: 40960
quant: bf16
blocks:
  - type: gqa
    count: 48
    heads: 32
    kv_heads: 4
    head_dim: 128
    qk_norm: true
  - type: moe
    count: 48
    experts: 128
    top_k: 8
    width: 768
