# Written by: python -m servesim.calibration.shipped
format: 1
values:
  all:
    acceptance_rate: 0.6827
    all_to_all_scale: 0.9938
    attention_launch_us: 4.636
    block_scale_us: 2.226
    chat_template_ms: 14.1
    decode_attention_scale: 1.06
    draft_launches: 164.3
    expert_evenness: 0.6333
    front_end_request_us: 349.8
    front_end_token_us: 5.135
    handoff_ms: 102.1
    kernel_scale: 0.9851
    mixed_attention_scale: 1.291
    mla_launches: 13.14
    moe_scale: 0.9864
    moe_scatter_passes: 0.0
    overlap_share: 0.6
    pcie_latency_us: 10.1
    pcie_scale: 1.428
    quantize_scale: 1.02
    recurrent_launches: 24.16
    request_gap_us: 0.8516
    side_stream_share: 0.6761
    sort_logit_ps: 245.4
    sort_us: 567.3
    step_gap_us: 156.8
    untuned_moe_scale: 2.058
  amd:
    overhead_scale: 2.7
    throttle: 1.001
  ampere:
    overhead_scale: 1.0
    throttle: 0.9982
  blackwell:
    overhead_scale: 1.0
    throttle: 1.181
  cdna4:
    overhead_scale: 1.0
    throttle: 1.015
  geforce:
    overhead_scale: 0.8
    throttle: 1.087
  hopper:
    overhead_scale: 1.0
    throttle: 1.119
  sglang:
    collective_scale: 1.557
    draft_request_us: 85.42
    front_end_ms: 28.91
    host_request_us: 32.87
    host_step_us: 2083.0
    launch_exposed: 0.3812
    launch_us: 63.92
    small_kernel_us: 3.523
    stream_us: 50.72
  trtllm:
    collective_scale: 0.7261
    draft_request_us: 58.25
    front_end_ms: 18.81
    host_request_us: 23.54
    host_step_us: 1658.0
    launch_exposed: 0.2362
    launch_us: 44.3
    small_kernel_us: 1.984
    stream_us: 50.72
  vllm:
    collective_scale: 1.122
    draft_request_us: 53.14
    front_end_ms: 5.338
    host_request_us: 35.33
    host_step_us: 1473.0
    launch_exposed: 0.3494
    launch_us: 42.87
    small_kernel_us: 3.513
    stream_us: 51.44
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
