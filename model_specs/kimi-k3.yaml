format: 1
name: kimi-k3
hub_ids: [moonshotai/Kimi-K3]
layers: 93
hidden: 7168
vocabulary: 163840
context: 1048576
rotary: []
quant: mxfp4
blocks:
  - type: kimi_delta
    count: 69
    heads: 96
    key_heads: 96
    key_dim: 128
    value_dim: 128
    formats: {mxfp4: {qkv: bf16, output: bf16}}
  - type: mlp
    count: 1
    width: 33792
    formats: {mxfp4: {mlp: bf16}}
  - type: residual_mix
    count: 186
    streams: 5
  - type: moe
    count: 92
    experts: 896
    top_k: 16
    width: 3072
    latent: 3584
    formats: {mxfp4: {latent: bf16}}
  - type: shared_expert
    count: 92
    width: 6144
    formats: {mxfp4: {mlp: bf16}}
  - type: mla
    count: 24
    heads: 96
    q_rank: 1536
    kv_rank: 512
    nope_dim: 128
    rope_dim: 64
    value_dim: 128
    output_gate: true
    formats: {mxfp4: {qkv: bf16, output: bf16}}
vision:
  layers: 27
  hidden: 1024
  heads: 12
  head_dim: 128
  width: 4096
  patch: 14
  merge: 2
  projector:
    - {inputs: 4096, outputs: 4096}
    - {inputs: 4096, outputs: 7168}
  other_parameters: 4194304
  max_tokens: 4096
