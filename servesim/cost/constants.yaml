# Written by: python -m servesim.calibration.shipped
format: 1
values:
  all:
    acceptance_rate: 0.703
    all_to_all_scale: 0.99
    attention_launch_us: 4.586
    block_scale_us: 1.889
    chat_template_ms: 13.33
    decode_attention_scale: 1.073
    draft_launches: 230.7
    expert_evenness: 0.6533
    front_end_request_us: 364.7
    front_end_token_us: 4.835
    handoff_ms: 97.93
    kernel_scale: 0.9971
    mixed_attention_scale: 1.379
    mla_launches: 16.22
    moe_scale: 0.9799
    moe_scatter_passes: 0.6337
    overlap_share: 0.6
    pcie_latency_us: 13.11
    pcie_scale: 0.9003
    quantize_scale: 1.019
    recurrent_launches: 24.94
    request_gap_us: 0.2259
    side_stream_share: 0.7228
    sort_logit_ps: 275.6
    sort_us: 537.6
    step_gap_us: 184.9
    untuned_moe_scale: 1.98
  amd:
    overhead_scale: 2.789
    throttle: 0.9958
  ampere:
    overhead_scale: 0.9821
    throttle: 0.9908
  blackwell:
    overhead_scale: 1.0
    throttle: 1.121
  cdna4:
    overhead_scale: 0.9447
    throttle: 1.006
  geforce:
    overhead_scale: 0.6453
    throttle: 0.9447
  hopper:
    overhead_scale: 1.0
    throttle: 1.092
  sglang:
    collective_scale: 1.223
    draft_request_us: 97.46
    front_end_ms: 23.92
    host_request_us: 30.58
    host_step_us: 2050.0
    launch_exposed: 0.5494
    launch_us: 62.2
    small_kernel_us: 3.745
    stream_us: 50.0
  trtllm:
    collective_scale: 0.6604
    draft_request_us: 54.68
    front_end_ms: 17.81
    host_request_us: 25.5
    host_step_us: 2126.0
    launch_exposed: 0.3769
    launch_us: 45.49
    small_kernel_us: 1.79
    stream_us: 50.0
  vllm:
    collective_scale: 1.145
    draft_request_us: 56.67
    front_end_ms: 4.812
    host_request_us: 38.84
    host_step_us: 2119.0
    launch_exposed: 0.6284
    launch_us: 42.36
    small_kernel_us: 3.123
    stream_us: 50.0
bands:
  ttft:
    width:
      any: 0.349
      estimated: 0.05
      unseen: 0.05
      saturation: 0.02
      host_time: 0.0
      other_gpus: 0.2264
      two_pools: 1.4647
      waves: 0.4731
    with_profile: 0.865
  tpot:
    width:
      any: 0.0942
      estimated: 0.05
      unseen: 0.0537
      saturation: 0.0401
      host_time: 0.3799
      other_gpus: 0.0
      two_pools: 0.0696
      waves: 0.0516
    with_profile: 0.667
  p90_ttft:
    width:
      any: 0.0629
      estimated: 0.1621
      unseen: 0.2264
      saturation: 0.02
      host_time: 1.1814
      other_gpus: 0.793
      two_pools: 0.4606
      waves: 0.0
    with_profile: 0.865
  p99_ttft:
    width:
      any: 0.2068
      estimated: 0.1892
      unseen: 0.1181
      saturation: 0.02
      host_time: 0.2415
      other_gpus: 0.8074
      two_pools: 0.5751
      waves: 0.0
    with_profile: 0.865
  p99_tpot:
    width:
      any: 0.163
      estimated: 0.1793
      unseen: 0.0523
      saturation: 0.02
      host_time: 0.6182
      other_gpus: 0.0
      two_pools: 0.7467
      waves: 0.0
    with_profile: 0.667
