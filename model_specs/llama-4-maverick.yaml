format: 1
name: llama-4-maverick
layers: 48
hidden: 5120
vocabulary: 202048
context: 1048576
quant: bf16
blocks:
  - type: gqa
    count: 36
    heads: 40
    kv_heads: 8
    head_dim: 128
    chunk: 8192
  - type: mlp
    count: 24
    width: 16384
  - type: moe
    count: 24
    experts: 128
    top_k: 1
    width: 8192
  - type: shared_expert
    count: 24
    width: 8192
  - type: gqa
    count: 12
    heads: 40
    kv_heads: 8
    head_dim: 128
