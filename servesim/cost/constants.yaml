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
      any: 0.3497
      estimated: 0.05
      unseen: 0.05
      saturation: 0.02
      host_time: 0.0
      other_gpus: 0.2302
      two_pools: 1.4658
      waves: 0.4697
    with_profile: 0.864
  tpot:
    width:
      any: 0.0905
      estimated: 0.05
      unseen: 0.0515
      saturation: 0.0408
      host_time: 0.3942
      other_gpus: 0.0
      two_pools: 0.0744
      waves: 0.0557
    with_profile: 0.664
  p90_ttft:
    width:
      any: 0.0704
      estimated: 0.2104
      unseen: 0.2213
      saturation: 0.02
      host_time: 1.097
      other_gpus: 0.7557
      two_pools: 0.4561
      waves: 0.0
    with_profile: 0.864
  p99_ttft:
    width:
      any: 0.2162
      estimated: 0.1797
      unseen: 0.1217
      saturation: 0.02
      host_time: 0.1997
      other_gpus: 0.804
      two_pools: 0.5671
      waves: 0.0
    with_profile: 0.864
  p99_tpot:
    width:
      any: 0.1616
      estimated: 0.1725
      unseen: 0.0607
      saturation: 0.02
      host_time: 0.6225
      other_gpus: 0.0
      two_pools: 0.7443
      waves: 0.0
    with_profile: 0.664
