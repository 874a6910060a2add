format: 1
name: qwen3.8-2.4t-a95b
hub_ids: [Qwen/Qwen3.8-2.4T-A95B]
layers: 92
hidden: 8192
vocabulary: 248320
context: 262144
rotary:
  - {positions: 262144, width: 64}
quant: bf16
mtp: true
blocks:
  - type: gated_delta
    count: 69
    heads: 128
    key_heads: 16
    key_dim: 128
    value_dim: 128
    formats: {fp8_block: {qkv: bf16, output: bf16}}
  - type: moe
    count: 92
    experts: 512
    top_k: 10
    width: 2048
  - type: shared_expert
    count: 92
    width: 2048
    formats: {fp8_block: {mlp: bf16}}
  - type: gqa
    count: 23
    heads: 64
    kv_heads: 4
    head_dim: 256
    qk_norm: per_head
    output_gate: true
    formats: {fp8_block: {qkv: bf16, output: bf16}}
