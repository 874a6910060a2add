format: 1
name: qwen3-vl-8b
hub_ids: [Qwen/Qwen3-VL-8B-Instruct]
layers: 36
hidden: 4096
vocabulary: 151936
context: 262144
quant: bf16
blocks:
  - type: gqa
    count: 36
    heads: 32
    kv_heads: 8
    head_dim: 128
    qk_norm: per_head
  - type: mlp
    count: 36
    width: 12288
vision:
  layers: 27
  hidden: 1152
  heads: 16
  head_dim: 72
  width: 4304
  patch: 16
  frames: 2
  merge: 2
  projector:
    - {inputs: 4608, outputs: 4608}
    - {inputs: 4608, outputs: 4096}
    - {inputs: 4608, outputs: 4608}
    - {inputs: 4608, outputs: 4096}
    - {inputs: 4608, outputs: 4608}
    - {inputs: 4608, outputs: 4096}
    - {inputs: 4608, outputs: 4608}
    - {inputs: 4608, outputs: 4096}
  other_parameters: 2654208
  min_tokens: 4
