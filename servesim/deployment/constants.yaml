# Written by: python -m servesim.analysis.fitting.shipped
format: 1
values:
  all:
    acceptance_rate: 0.6462
    attention_launch_us: 5.061
    block_scale_us: 2.379
    decode_attention_scale: 1.152
    expert_evenness: 0.3886
    front_end_request_us: 330.0
    front_end_token_us: 3.216
    handoff_ms: 87.63
    host_request_us: 11.03
    host_step_us: 1587.0
    kernel_scale: 1.009
    launch_exposed: 0.6144
    mla_launches: 12.82
    moe_scale: 0.9523
    moe_scatter_passes: 1.048
    quantize_scale: 0.9597
    recurrent_launches: 20.41
    request_gap_us: 1.091
    side_stream_share: 0.6378
    sparse_prefill_scale: 1.437
    step_gap_us: 219.4
    top_k_us: 17.66
  blackwell:
    throttle: 1.054
  hopper:
    throttle: 0.9747
  sglang:
    collective_scale: 1.533
    draft_request_us: 75.55
    front_end_ms: 36.63
    launch_us: 50.87
    small_kernel_us: 2.912
  trtllm:
    collective_scale: 0.8812
    draft_request_us: 9.9
    front_end_ms: 13.71
    launch_us: 37.89
    small_kernel_us: 1.277
  vllm:
    collective_scale: 1.204
    draft_request_us: 10.0
    front_end_ms: 6.735
    launch_us: 23.27
    small_kernel_us: 2.919
bands:
  ttft:
    below:
      any: 0.0977
      estimated: 0.7469
      unseen: 0.05
      saturation: 0.2777
      host_time: 0.9525
      experts: 0.1137
      speculation: 0.0
      two_pools: 0.0875
      waves: 0.7279
    above:
      any: 0.4592
      estimated: 0.05
      unseen: 0.05
      saturation: 0.2276
      host_time: 0.5103
      experts: 0.0945
      speculation: 0.1486
      two_pools: 1.6435
      waves: 0.0775
    with_profile: 0.851
  tpot:
    below:
      any: 0.0255
      estimated: 0.05
      unseen: 0.05
      saturation: 0.1786
      host_time: 0.4226
      experts: 0.1219
      speculation: 0.0
      two_pools: 0.1363
      waves: 0.0
    above:
      any: 0.0445
      estimated: 0.0511
      unseen: 0.05
      saturation: 0.02
      host_time: 0.7815
      experts: 0.1936
      speculation: 0.0
      two_pools: 0.0
      waves: 0.1337
    with_profile: 0.925
