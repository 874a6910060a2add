format: 1
name: llama-3.3-70b
hub_ids: [meta-llama/Llama-3.3-70B-Instruct]
layers: 80
hidden: 8192
vocabulary: 128256
context: 131072
quant: bf16
blocks:
  - type: gqa
    count: 80
    heads: 64
    kv_heads: 8
    head_dim: 128
  - type: mlp
    count: 80
    width: 28672
