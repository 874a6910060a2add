format: 1
values:
  vllm: {collective_scale: 1.24, small_kernel_us: 2.69, launch_us: 30, draft_request_us: 10, front_end_ms: 10}
  sglang: {collective_scale: 1.64, small_kernel_us: 2.8, launch_us: 52, draft_request_us: 65, front_end_ms: 31}
  trtllm: {collective_scale: 0.91, small_kernel_us: 1.15, launch_us: 37, draft_request_us: 0, front_end_ms: 16}
  hopper: {throttle: 0.97}
  blackwell: {throttle: 1.08}
  all: {kernel_scale: 1.01, step_gap_us: 240, request_gap_us: 1.4, host_step_us: 1600, host_request_us: 15, launch_exposed: 0.56, front_end_request_us: 320, front_end_token_us: 3, handoff_ms: 78, acceptance_rate: 0.64, attention_launch_us: 4.4, decode_attention_scale: 1.16, sparse_prefill_scale: 1.48, top_k_us: 15.6, mla_launches: 14, recurrent_launches: 7, quantize_scale: 0.81, block_scale_us: 2.1, moe_scale: 0.95, moe_scatter_passes: 1.2, expert_evenness: 0.43, side_stream_share: 0.61}
bands:
  ttft: {below: {any: 0.3}, above: {any: 0.3}, with_profile: 1}
  tpot: {below: {any: 0.15}, above: {any: 0.15}, with_profile: 1}
