format: 1
name: llama-3.1-8b
hub_ids:
  - meta-llama/Meta-Llama-3.1-8B
  - meta-llama/Meta-Llama-3.1-8B-Instruct
  - meta-llama/Llama-3.1-8B
  - meta-llama/Llama-3.1-8B-Instruct
layers: 32
hidden: 4096
vocabulary: 128256
context: 131072
quant: bf16
blocks:
  - type: gqa
    count: 32
    heads: 32
    kv_heads: 8
    head_dim: 128
  - type: mlp
    count: 32
    width: 14336
