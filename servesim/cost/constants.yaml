# Written by: python -m servesim.calibration.shipped
format: 1
values:
  all:
    untuned_moe_scale: 1.9
    sort_us: 500.0
    sort_logit_ps: 200.0
    draft_launches: 170.0
    chat_template_ms: 10.0
    acceptance_rate: 0.7232
    all_to_all_scale: 0.9956
    attention_launch_us: 4.275
    block_scale_us: 1.326
    decode_attention_scale: 1.167
    expert_evenness: 0.7595
    front_end_request_us: 331.3
    front_end_token_us: 3.897
    handoff_ms: 84.33
    kernel_scale: 0.9678
    mixed_attention_scale: 1.28
    mla_launches: 15.56
    moe_scale: 1.013
    moe_scatter_passes: 0.9274
    overlap_share: 0.6
    pcie_latency_us: 2.915
    pcie_scale: 1.085
    quantize_scale: 0.992
    recurrent_launches: 16.19
    request_gap_us: 1.317
    side_stream_share: 0.8899
    step_gap_us: 16.21
  amd:
    kernel_gap_us: 5.412
    memory_scale: 1.403
    throttle: 1.008
  ampere:
    kernel_gap_us: 0.6558
    memory_scale: 1.011
    throttle: 1.019
  blackwell:
    kernel_gap_us: 0.0
    memory_scale: 1.0
    throttle: 1.161
  cdna4:
    kernel_gap_us: -0.8358
    memory_scale: 1.033
    throttle: 0.9971
  geforce:
    kernel_gap_us: -1.0
    memory_scale: 0.95
    throttle: 1.043
  hopper:
    kernel_gap_us: 0.0
    memory_scale: 1.0
    throttle: 1.117
  sglang:
    host_step_us: 2000.0
    host_request_us: 16.0
    collective_scale: 1.312
    draft_request_us: 81.62
    front_end_ms: 32.76
    launch_exposed: 0.32
    launch_us: 70.0
    small_kernel_us: 4.018
    stream_us: 50.0
  trtllm:
    host_step_us: 1500.0
    host_request_us: 9.0
    collective_scale: 0.8891
    draft_request_us: 54.47
    front_end_ms: 11.41
    launch_exposed: 0.2297
    launch_us: 50.0
    small_kernel_us: 1.722
    stream_us: 50.0
  vllm:
    host_step_us: 1300.0
    host_request_us: 26.0
    collective_scale: 1.286
    draft_request_us: 35.0
    front_end_ms: 1.377
    launch_exposed: 0.44
    launch_us: 41.0
    small_kernel_us: 3.604
    stream_us: 50.0
bands:
  ttft:
    width:
      any: 0.2881
      estimated: 0.05
      unseen: 0.05
      saturation: 0.02
      host_time: 0.9543
      other_gpus: 0.2824
      two_pools: 1.5357
      waves: 0.5094
    with_profile: 1.0
  tpot:
    width:
      any: 0.1021
      estimated: 0.0682
      unseen: 0.0734
      saturation: 0.0211
      host_time: 0.4227
      other_gpus: 0.1782
      two_pools: 0.0194
      waves: 0.0071
    with_profile: 0.711
  p90_ttft:
    width:
      any: 0.199
      estimated: 0.1478
      unseen: 0.16
      saturation: 0.02
      host_time: 1.8499
      other_gpus: 0.5887
      two_pools: 0.3065
      waves: 0.0
    with_profile: 1.0
  p99_ttft:
    width:
      any: 0.375
      estimated: 0.05
      unseen: 0.05
      saturation: 0.02
      host_time: 0.8081
      other_gpus: 0.8641
      two_pools: 0.2932
      waves: 0.0
    with_profile: 1.0
  p99_tpot:
    width:
      any: 0.1127
      estimated: 0.3926
      unseen: 0.05
      saturation: 0.02
      host_time: 0.6054
      other_gpus: 0.0983
      two_pools: 0.7478
      waves: 0.0
    with_profile: 0.711
