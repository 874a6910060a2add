# Written by: python -m servesim.calibration.shipped
format: 1
values:
  all:
    acceptance_rate: 0.6448
    attention_launch_us: 3.933
    block_scale_us: 2.329
    decode_attention_scale: 1.171
    expert_evenness: 0.4561
    front_end_request_us: 333.6
    front_end_token_us: 3.385
    handoff_ms: 84.12
    host_request_us: 12.96
    host_step_us: 1457.0
    kernel_scale: 1.0
    mla_launches: 12.58
    moe_scale: 0.955
    moe_scatter_passes: 0.8986
    quantize_scale: 0.8862
    recurrent_launches: 14.89
    request_gap_us: 0.646
    side_stream_share: 0.65
    sparse_prefill_scale: 1.459
    step_gap_us: 258.5
    top_k_us: 18.9
  blackwell:
    throttle: 1.109
  hopper:
    throttle: 0.9859
  sglang:
    collective_scale: 1.677
    draft_request_us: 76.46
    front_end_ms: 30.21
    launch_exposed: 0.5271
    launch_us: 60.35
    small_kernel_us: 2.577
  trtllm:
    collective_scale: 1.009
    draft_request_us: 10.91
    front_end_ms: 15.79
    launch_exposed: 0.254
    launch_us: 44.02
    small_kernel_us: 0.9087
  vllm:
    collective_scale: 1.234
    draft_request_us: 10.0
    front_end_ms: 12.11
    launch_exposed: 0.3698
    launch_us: 31.6
    small_kernel_us: 2.868
bands:
  ttft:
    width:
      any: 0.3215
      estimated: 0.469
      unseen: 0.05
      saturation: 0.02
      host_time: 0.4774
      two_pools: 0.8953
      waves: 0.5639
    with_profile: 0.862
  tpot:
    width:
      any: 0.0786
      estimated: 0.05
      unseen: 0.05
      saturation: 0.02
      host_time: 0.7488
      two_pools: 0.02
      waves: 0.065
    with_profile: 0.877
