format: 1
name: llama-2-70b
hub_ids: [meta-llama/Llama-2-70b-hf, meta-llama/Llama-2-70b-chat-hf]
layers: 80
hidden: 8192
vocabulary: 32000
context: 4096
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
