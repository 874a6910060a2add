# Written by: python -m servesim.calibration.shipped
format: 1
values:
  all:
    acceptance_rate: 0.7019
    all_to_all_scale: 0.99
    attention_launch_us: 4.577
    block_scale_us: 1.914
    chat_template_ms: 13.65
    decode_attention_scale: 1.078
    draft_launches: 234.1
    expert_evenness: 0.6552
    front_end_request_us: 362.7
    front_end_token_us: 5.139
    handoff_ms: 97.75
    kernel_scale: 0.9951
    mixed_attention_scale: 1.372
    mla_launches: 16.46
    moe_scale: 0.9796
    moe_scatter_passes: 0.6228
    overlap_share: 0.6
    pcie_latency_us: 13.27
    pcie_scale: 0.8991
    quantize_scale: 1.011
    recurrent_launches: 24.88
    request_gap_us: 0.3115
    side_stream_share: 0.7133
    sort_logit_ps: 271.2
    sort_us: 527.2
    step_gap_us: 191.3
    untuned_moe_scale: 1.986
  amd:
    overhead_scale: 2.789
    throttle: 0.9957
  ampere:
    overhead_scale: 0.987
    throttle: 0.9935
  blackwell:
    overhead_scale: 1.0
    throttle: 1.111
  cdna4:
    overhead_scale: 0.9427
    throttle: 1.007
  geforce:
    overhead_scale: 0.6478
    throttle: 0.943
  hopper:
    overhead_scale: 1.0
    throttle: 1.094
  sglang:
    collective_scale: 1.24
    draft_request_us: 97.03
    front_end_ms: 23.7
    host_request_us: 30.56
    host_step_us: 2021.0
    launch_exposed: 0.5475
    launch_us: 62.13
    small_kernel_us: 3.771
    stream_us: 50.0
  trtllm:
    collective_scale: 0.6929
    draft_request_us: 54.77
    front_end_ms: 17.75
    host_request_us: 25.03
    host_step_us: 2063.0
    launch_exposed: 0.372
    launch_us: 44.5
    small_kernel_us: 1.768
    stream_us: 50.0
  vllm:
    collective_scale: 1.143
    draft_request_us: 56.61
    front_end_ms: 4.527
    host_request_us: 39.1
    host_step_us: 2092.0
    launch_exposed: 0.5964
    launch_us: 44.84
    small_kernel_us: 3.119
    stream_us: 50.0
bands:
  ttft:
    width:
      any: 0.3504
      estimated: 0.05
      unseen: 0.05
      saturation: 0.02
      host_time: 0.0
      other_gpus: 0.2311
      two_pools: 1.4643
      waves: 0.4726
    with_profile: 0.868
  tpot:
    width:
      any: 0.0908
      estimated: 0.05
      unseen: 0.0509
      saturation: 0.039
      host_time: 0.3831
      other_gpus: 0.0
      two_pools: 0.0764
      waves: 0.0578
    with_profile: 0.645
  p90_ttft:
    width:
      any: 0.2054
      estimated: 0.0949
      unseen: 0.0955
      saturation: 0.02
      host_time: 0.8881
      other_gpus: 0.8225
      two_pools: 0.5227
      waves: 0.0
    with_profile: 0.868
  p99_ttft:
    width:
      any: 0.2054
      estimated: 0.1827
      unseen: 0.1689
      saturation: 0.02
      host_time: 0.3919
      other_gpus: 0.767
      two_pools: 0.5227
      waves: 0.0
    with_profile: 0.868
  p99_tpot:
    width:
      any: 0.1738
      estimated: 0.1925
      unseen: 0.0566
      saturation: 0.02
      host_time: 0.4054
      other_gpus: 0.0
      two_pools: 0.7892
      waves: 0.0
    with_profile: 0.645
