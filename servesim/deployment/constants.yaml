# Written by: python -m servesim.analysis.fitting.shipped
format: 1
values:
  all:
    acceptance_rate: 0.6555
    all_to_all_scale: 0.349
    attention_launch_us: 4.208
    block_scale_us: 2.346
    decode_attention_scale: 1.188
    expert_evenness: 0.4472
    front_end_request_us: 360.4
    front_end_token_us: 3.501
    handoff_ms: 77.48
    host_request_us: 10.85
    host_step_us: 1531.0
    kernel_scale: 0.9968
    mla_launches: 14.74
    moe_scale: 0.963
    moe_scatter_passes: 0.8563
    quantize_scale: 0.8738
    recurrent_launches: 21.71
    request_gap_us: 0.51
    side_stream_share: 0.6398
    sparse_prefill_scale: 1.505
    step_gap_us: 273.8
    top_k_us: 20.17
  blackwell:
    throttle: 1.105
  hopper:
    throttle: 0.9878
  sglang:
    collective_scale: 1.787
    draft_request_us: 86.2
    front_end_ms: 38.55
    launch_exposed: 0.5202
    launch_us: 54.73
    small_kernel_us: 2.493
  trtllm:
    collective_scale: 1.004
    draft_request_us: 12.3
    front_end_ms: 15.35
    launch_exposed: 0.2832
    launch_us: 43.08
    small_kernel_us: 1.001
  vllm:
    collective_scale: 1.256
    draft_request_us: 10.0
    front_end_ms: 11.57
    launch_exposed: 0.3935
    launch_us: 30.45
    small_kernel_us: 2.894
bands:
  ttft:
    reach:
      any: 0.3397
      estimated: 0.3096
      unseen: 0.05
      saturation: 0.02
      host_time: 0.6539
      two_pools: 0.9087
      waves: 0.5537
    with_profile: 0.864
  tpot:
    reach:
      any: 0.0802
      estimated: 0.05
      unseen: 0.05
      saturation: 0.02
      host_time: 0.7312
      two_pools: 0.0178
      waves: 0.0641
    with_profile: 0.858
