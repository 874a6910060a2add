format: 1
name: kimi-k2.5
hub_ids: [moonshotai/Kimi-K2.5]
layers: 61
hidden: 7168
vocabulary: 163840
context: 262144
quant: int4
blocks:
  - type: mla
    count: 61
    heads: 64
    q_rank: 1536
    kv_rank: 512
    nope_dim: 128
    rope_dim: 64
    value_dim: 128
    formats: {int4: {qkv: bf16, output: bf16}, nvfp4: {qkv: bf16, output: bf16}}
  - type: mlp
    count: 1
    width: 18432
    formats: {int4: {mlp: bf16}}
  - type: moe
    count: 60
    experts: 384
    top_k: 8
    width: 2048
  - type: shared_expert
    count: 60
    width: 2048
    formats: {int4: {mlp: bf16}}
vision:
  layers: 27
  hidden: 1152
  heads: 16
  head_dim: 72
  width: 4304
  patch: 14
  merge: 2
  projector:
    - {inputs: 4608, outputs: 4608}
    - {inputs: 4608, outputs: 7168}
  other_parameters: 4718592
  max_tokens: 4096
