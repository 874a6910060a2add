format: 1
name: mixtral-8x7b
hub_ids: [mistralai/Mixtral-8x7B-v0.1, mistralai/Mixtral-8x7B-Instruct-v0.1]
layers: 32
hidden: 4096
vocabulary: 32000
context: 32768
quant: bf16
blocks:
  - type: gqa
    count: 32
    heads: 32
    kv_heads: 8
    head_dim: 128
  - type: moe
    count: 32
    experts: 8
    top_k: 2
    width: 14336
