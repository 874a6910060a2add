format: 1
name: mimo-v2-flash
hub_ids: [XiaomiMiMo/MiMo-V2-Flash]
layers: 48
hidden: 4096
vocabulary: 152576
context: 262144
rotary:
  - {positions: 262144, width: 64}
  - {positions: 262144, width: 64}
quant: fp8_block
mtp: true
blocks:
  - type: gqa
    count: 9
    heads: 64
    kv_heads: 4
    head_dim: 192
    value_dim: 128
  - type: mlp
    count: 1
    width: 16384
  - type: gqa
    count: 39
    heads: 64
    kv_heads: 8
    head_dim: 192
    value_dim: 128
    window: 128
  - type: moe
    count: 47
    experts: 256
    top_k: 8
    width: 2048
