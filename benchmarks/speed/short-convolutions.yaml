# Llama-3.1-8B's sizes, with short convolutions in three of every four layers, as LFM2 has them.
format: 1
name: short-convolutions
layers: 32
hidden: 4096
vocabulary: 128256
context: 131072
blocks:
  - {type: gqa, count: 8, heads: 32, kv_heads: 8, head_dim: 128}
  - {type: short_conv, count: 24, conv: 3}
  - {type: mlp, count: 32, width: 14336}
