format: 1
name: qwen3.5-397b-a17b
layers: 60
hidden: 4096
vocabulary: 248320
context: 262144
quant: bf16
bf16_draft: [nvfp4]
blocks:
  - type: gated_delta
    count: 45
    heads: 64
    key_heads: 16
    key_dim: 128
    value_dim: 128
    formats: {nvfp4: {qkv: bf16, output: bf16}}
  - type: moe
    count: 60
    experts: 512
    top_k: 10
    width: 1024
  - type: shared_expert
    count: 60
    width: 1024
    formats: {nvfp4: {mlp: bf16}}
  - type: gqa
    count: 15
    heads: 32
    kv_heads: 2
    head_dim: 256
    qk_norm: true
    output_gate: true
    formats: {nvfp4: {qkv: bf16, output: bf16}}
