# Written by: python -m servesim.calibration.shipped
format: 1
values:
  all:
    acceptance_rate: 0.7323
    all_to_all_scale: 0.9973
    attention_launch_us: 4.523
    block_scale_us: 1.363
    decode_attention_scale: 1.206
    expert_evenness: 0.7547
    front_end_request_us: 363.0
    front_end_token_us: 3.218
    handoff_ms: 85.56
    host_request_us: 37.12
    host_step_us: 3415.0
    kernel_scale: 0.9681
    mixed_attention_scale: 1.273
    mla_launches: 19.76
    moe_scale: 1.027
    moe_scatter_passes: 0.8977
    pcie_latency_us: 0.0
    pcie_scale: 1.367
    quantize_scale: 0.9547
    recurrent_launches: 16.63
    request_gap_us: 0.0
    side_stream_share: 0.8255
    sparse_prefill_scale: 1.337
    step_gap_us: 26.98
    top_k_us: 22.3
  amd:
    kernel_gap_us: 4.774
    memory_scale: 1.357
    throttle: 1.007
  ampere:
    kernel_gap_us: 0.5404
    memory_scale: 1.006
    throttle: 1.013
  blackwell:
    kernel_gap_us: 0.0
    memory_scale: 1.0
    throttle: 1.147
  cdna4:
    kernel_gap_us: -0.8409
    memory_scale: 1.022
    throttle: 0.9967
  geforce:
    kernel_gap_us: 0.7971
    memory_scale: 0.8135
    throttle: 1.145
  hopper:
    kernel_gap_us: 0.0
    memory_scale: 1.0
    throttle: 1.09
  sglang:
    collective_scale: 1.363
    draft_request_us: 85.06
    front_end_ms: 34.55
    launch_exposed: 0.666
    launch_us: 48.05
    small_kernel_us: 4.004
    stream_us: 50.0
  trtllm:
    collective_scale: 1.028
    draft_request_us: 66.83
    front_end_ms: 12.64
    launch_exposed: 0.3474
    launch_us: 34.92
    small_kernel_us: 1.398
    stream_us: 50.0
  vllm:
    collective_scale: 1.249
    draft_request_us: 42.72
    front_end_ms: 2.398
    launch_exposed: 0.7329
    launch_us: 34.6
    small_kernel_us: 3.741
    stream_us: 50.0
bands:
  ttft:
    width:
      any: 0.2699
      estimated: 0.0681
      unseen: 0.05
      saturation: 0.02
      host_time: 1.4135
      other_gpus: 0.2368
      two_pools: 1.2441
      waves: 0.4855
    with_profile: 0.979
  tpot:
    width:
      any: 0.0994
      estimated: 0.1063
      unseen: 0.0799
      saturation: 0.02
      host_time: 0.4117
      other_gpus: 0.1156
      two_pools: 0.0095
      waves: 0.0412
    with_profile: 0.82
  p90_ttft:
    width:
      any: 0.1537
      estimated: 0.1684
      unseen: 0.1452
      saturation: 0.02
      host_time: 2.8354
      other_gpus: 0.5704
      two_pools: 0.2005
      waves: 0.0322
    with_profile: 0.979
  p99_ttft:
    width:
      any: 0.2749
      estimated: 0.0632
      unseen: 0.1804
      saturation: 0.02
      host_time: 2.1729
      other_gpus: 0.7195
      two_pools: 0.2981
      waves: 0.0
    with_profile: 0.979
  p99_tpot:
    width:
      any: 0.0926
      estimated: 0.3754
      unseen: 0.1318
      saturation: 0.02
      host_time: 1.0349
      other_gpus: 0.0936
      two_pools: 0.9072
      waves: 0.0
    with_profile: 0.82
