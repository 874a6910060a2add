# Written by: python -m servesim.analysis.fitting.shipped
format: 1
values:
  all:
    acceptance_rate: 0.6564
    all_to_all_scale: 0.2
    attention_launch_us: 5.71
    block_scale_us: 2.346
    decode_attention_scale: 1.197
    expert_evenness: 0.4597
    front_end_request_us: 310.5
    front_end_token_us: 3.521
    handoff_ms: 86.41
    host_request_us: 8.569
    host_step_us: 1548.0
    kernel_scale: 0.9975
    mla_launches: 16.73
    moe_scale: 0.9592
    moe_scatter_passes: 0.6674
    quantize_scale: 0.911
    recurrent_launches: 27.29
    request_gap_us: 1.217
    side_stream_share: 0.6711
    sparse_prefill_scale: 1.424
    step_gap_us: 270.4
    top_k_us: 21.86
  blackwell:
    throttle: 1.091
  hopper:
    throttle: 0.9747
  sglang:
    collective_scale: 1.823
    draft_request_us: 86.83
    front_end_ms: 40.3
    launch_exposed: 0.7277
    launch_us: 42.22
    small_kernel_us: 2.465
  trtllm:
    collective_scale: 0.9944
    draft_request_us: 9.748
    front_end_ms: 15.86
    launch_exposed: 0.3206
    launch_us: 41.13
    small_kernel_us: 1.149
  vllm:
    collective_scale: 1.228
    draft_request_us: 10.0
    front_end_ms: 10.49
    launch_exposed: 0.4783
    launch_us: 28.69
    small_kernel_us: 3.089
bands:
  ttft:
    reach:
      any: 0.3369
      estimated: 0.1766
      unseen: 0.05
      saturation: 0.02
      host_time: 0.785
      two_pools: 0.9401
      waves: 0.5227
    with_profile: 0.761
  tpot:
    reach:
      any: 0.0842
      estimated: 0.05
      unseen: 0.05
      saturation: 0.02
      host_time: 0.8016
      two_pools: 0.0063
      waves: 0.0623
    with_profile: 0.92
