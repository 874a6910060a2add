format: 1
name: llama-2-7b
hub_ids: [meta-llama/Llama-2-7b-hf, meta-llama/Llama-2-7b-chat-hf]
layers: 32
hidden: 4096
vocabulary: 32000
context: 4096
quant: bf16
blocks:
  - type: gqa
    count: 32
    heads: 32
    kv_heads: 32
    head_dim: 128
  - type: mlp
    count: 32
    width: 11008
