format: 1
name: llama-3.1-405b
hub_ids:
  - meta-llama/Meta-Llama-3.1-405B
  - meta-llama/Meta-Llama-3.1-405B-Instruct
  - meta-llama/Llama-3.1-405B
  - meta-llama/Llama-3.1-405B-Instruct
layers: 126
hidden: 16384
vocabulary: 128256
context: 131072
quant: bf16
blocks:
  - type: gqa
    count: 126
    heads: 128
    kv_heads: 8
    head_dim: 128
  - type: mlp
    count: 126
    width: 53248
