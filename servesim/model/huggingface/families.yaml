# One entry for each `model_type`, without its "_text". An entry may have:
#
#   like     the entry or entries that it starts from, in place of _decoder
#   keys     the keys that the family's code reads, each with its default. Others are ignored.
#   always   what its code does that no key says
#   spelt    its own other names for a key, besides those in _spellings
#   modules  what its checkpoints call their modules. "a|b" gives two names.
#   tower    its entry in towers.yaml
#   tied_by  where tie_word_embeddings counts: `outer`, in `text_config`, or in `either`.
#            By default the outer one counts if it is stated.
#
# Defaults are those of the configuration classes in Transformers 5.27.

_spellings:
  num_hidden_layers: [num_layers]
  num_key_value_heads: [num_attention_groups]
  head_dim: [attention_head_dim]
  intermediate_size: [ffn_hidden_size, block_ff_dim]
  tie_word_embeddings: [tie_embedding]
  layer_types: [layers_block_type]
  full_attention_interval:
    [sliding_window_pattern, _sliding_window_pattern, global_attn_every_n_layers, no_rope_layer_interval]
  num_experts: [n_routed_experts, num_local_experts, moe_num_experts]
  num_experts_per_tok: [num_experts_per_token, moe_k, moe_topk, moe_top_k, top_k_experts]
  moe_intermediate_size: [expert_ffn_hidden_size, expert_hidden_dim, expert_intermediate_size]
  dense_intermediate_size: [intermediate_size_mlp]
  num_shared_experts: [n_shared_experts, moe_num_shared_experts, num_shared_expert]
  shared_intermediate_size:
    [shared_expert_intermediate_size, moe_shared_expert_intermediate_size, share_expert_dim, share_expert_dims]
  moe_latent_size: [routed_expert_hidden_size]
  first_k_dense_replace: [num_dense_layers, moe_layer_start_index]
  decoder_sparse_step: [interleave_moe_layer_step, moe_layer_interval]
  moe_layers: [moe_layers_enum]
  mamba_n_heads: [mamba_num_heads]
  mamba_d_head: [mamba_head_dim]
  mamba_d_state: [ssm_state_size]
  mamba_n_groups: [n_groups]
  mamba_d_conv: [conv_kernel]
  linear_num_heads: [linear_attn_config.num_heads]
  linear_head_dim: [linear_attn_config.head_dim]
  linear_conv_kernel_dim: [linear_attn_config.short_conv_kernel_size]
  use_full_rank_gate: [linear_attn_config.use_full_rank_gate]
  index_n_heads: [sparse_attention_config.sparse_num_index_heads]
  index_head_dim: [sparse_attention_config.sparse_index_dim]
  index_block_size: [sparse_attention_config.sparse_block_size]
  index_topk_blocks: [sparse_attention_config.sparse_topk_blocks]
  sparse_attention_freq: [sparse_attention_config.sparse_attention_freq]
  swa_num_attention_heads: [num_sliding_attention_heads, attention_other_setting.num_attention_heads]
  global_num_key_value_heads: [num_global_key_value_heads]
  swa_rope_theta: [rope_local_base_freq]
  num_nextn_predict_layers: [mtp_num_hidden_layers]

# What the entries are built from.

_decoder:
  like: []
  keys:
    {hidden_size, num_hidden_layers, num_attention_heads, num_key_value_heads, head_dim,
     intermediate_size, vocab_size, tie_word_embeddings, layer_types, per_layer_config,
     sliding_window, use_sliding_window: true, max_window_layers: 0,
     max_position_embeddings, model_max_length, original_max_position_embeddings,
     rope_theta, rope_scaling, rope_parameters, partial_rotary_factor, rotary_dim,
     num_nextn_predict_layers}
  always: {qk_norm: none, gated_mlp: true, rotary: true}
  modules:
    {attention: self_attn, q: q_proj, k: k_proj, v: v_proj, output: o_proj,
     recurrent: linear_attn, recurrent_in: in_proj, recurrent_out: out_proj,
     mlp: mlp, gate: gate_proj, up: up_proj, down: down_proj,
     moe: mlp, expert: down_proj, shared: mlp.shared_experts, latent: fc1_latent_proj}
_qk_norm:
  like: []
  always: {qk_norm: per_head}
_alternating:  # Windows, with full attention in the last of every few layers.
  like: []
  keys: {sliding_window: 4096, full_attention_interval: 4}
  always: {layer_cycle: [sliding_attention]}
_experts:
  like: []
  keys: {num_experts, num_experts_per_tok, mlp_layer_types}
  always: {has_experts: true}
_numbered_matrices:
  like: []
  modules: {moe: block_sparse_moe|mlp, expert: w2|down_proj}
_mla:
  like: []
  keys: {q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128}
_mamba2:
  like: []
  keys:
    {mamba_n_heads: 128, mamba_d_head: auto, mamba_d_state: 256, mamba_n_groups: 1, mamba_d_conv: 4,
     mamba_expand: 2}
  always: {recurrent: mamba2}
  modules: {recurrent: mamba}
_gated_delta:
  like: []
  keys:
    {head_dim: 256, partial_rotary_factor: 0.25, attn_output_gate: true, full_attention_interval: 4,
     linear_num_value_heads: 32, linear_num_key_heads: 16, linear_key_head_dim: 128,
     linear_value_head_dim: 128, linear_conv_kernel_dim: 4}
  always: {recurrent: gated_delta, qk_norm: per_head, layer_cycle: [linear_attention]}
  modules: {recurrent_in: in_proj_qkv|in_proj_qkvz}
_kimi_delta:
  like: []
  keys:
    {linear_attn_config, linear_num_heads: 32, linear_head_dim: 128, linear_conv_kernel_dim: 4,
     use_full_rank_gate}
  always: {recurrent: kimi_delta, rotary: false}
  modules: {recurrent: self_attn, recurrent_in: q_proj, recurrent_out: o_proj}
_shared_indexers:
  like: []
  keys:
    {index_topk: 2048, index_n_heads: 32, index_head_dim: 128, indexer_types, index_topk_pattern,
     index_topk_freq: 1, index_skip_topk_offset: 2}

# Dense

llama: {}
granite: {}
mimo:
  like: qwen2
mistral:
  keys: {num_key_value_heads: 8, sliding_window: 4096}
ministral:
  like: mistral
ministral3:
  keys: {num_key_value_heads: 8, head_dim: 128}
mistral3:
  like: ministral3
  tower: pixtral
qwen2:
  keys: {num_key_value_heads: 32, sliding_window: 4096, use_sliding_window: false, max_window_layers: 28}
qwen2_5_vl:
  like: qwen2
  keys: {num_key_value_heads: 8, max_window_layers: 80}
  tower: qwen2_5_vl
  tied_by: either
qwen3:
  like: [qwen2, _qk_norm]
  keys: {head_dim: 128}
qwen3_vl:
  like: qwen3
  tower: qwen3_vl
phi:
  keys: {partial_rotary_factor: 0.5, use_qk_norm}
  spelt: {use_qk_norm: [qk_layernorm]}
  always: {gated_mlp: false}
  modules: {output: dense, up: fc1, down: fc2}
phi3:
  modules: {q: qkv_proj, k: qkv_proj, v: qkv_proj, gate: gate_up_proj, up: gate_up_proj}
gemma:
  keys: {num_key_value_heads: 16, head_dim: 256, tie_word_embeddings: true}
gemma2:
  like: [gemma, _alternating]
  keys: {num_key_value_heads: 4}
  always: {full_attention_interval: 2}
gemma3:  # Its releases leave out every size that equals the default.
  like: [gemma, _alternating, _qk_norm]
  keys:
    {hidden_size: 2304, num_hidden_layers: 26, num_attention_heads: 8, num_key_value_heads: 4,
     intermediate_size: 9216, vocab_size: 262208, max_position_embeddings: 131072,
     full_attention_interval: 6, rope_theta: 1000000, swa_rope_theta: 10000}
  always: {scaling_in_context: true}
  tower: siglip
cohere2:
  like: [_decoder, _alternating]
  keys: {tie_word_embeddings: true}
olmo3:
  like: [_decoder, _alternating]
  always: {qk_norm: across_heads}
seed_oss:
  keys: {num_key_value_heads: 8, head_dim: 128}
smollm3:  # With windows on, they are in the layers that have no rotary embedding.
  keys: {num_key_value_heads: 4, tie_word_embeddings: true, use_sliding_window: false}
  always: {layer_cycle: [full_attention, full_attention, full_attention, sliding_attention]}
exaone4:
  like: [_decoder, _alternating, _qk_norm]
  keys: {num_key_value_heads: 32}
glm4:
  keys: {num_key_value_heads: 2, head_dim: 128, partial_rotary_factor: 0.5}
  modules: {gate: gate_up_proj, up: gate_up_proj}
apertus:
  like: [_decoder, _qk_norm]
  always: {gated_mlp: false}
starcoder2:
  keys: {num_key_value_heads: 2, tie_word_embeddings: true}
  always: {gated_mlp: false}
  modules: {up: c_fc, down: c_proj}
muse_glimmer:
  like: [_decoder, _alternating, _qk_norm]
  keys: {num_key_value_heads: 2, head_dim: 128, sliding_window: 2048}
  always: {attn_output_gate: true, cycle_from_end: true}
  tower: muse_glimmer
  tied_by: outer
nemotron-nas:
  keys: {block_configs}

# Experts

mixtral:
  like: [_decoder, _experts, _numbered_matrices]
  keys: {num_key_value_heads: 8, num_experts: 8, num_experts_per_tok: 2}
granitemoe:
  like: [_decoder, _experts]
  keys: {num_experts: 8, num_experts_per_tok: 2}
  modules: {moe: block_sparse_moe, expert: down_proj|output_linear}
qwen2_moe:
  like: [qwen2, _experts]
  keys:
    {num_key_value_heads: 16, num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408,
     shared_intermediate_size: 5632, decoder_sparse_step: 1, mlp_only_layers}
  modules: {shared: mlp.shared_expert}
qwen3_moe:
  like: [_decoder, _experts, _qk_norm]
  keys:
    {num_key_value_heads: 4, sliding_window: 4096, use_sliding_window: false, num_experts: 128,
     num_experts_per_tok: 8, moe_intermediate_size: 768, decoder_sparse_step: 1, mlp_only_layers}
qwen3_vl_moe:
  like: qwen3_moe
  keys: {num_key_value_heads: 16, num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408}
  tower: qwen3_vl
llama4:
  like: [_decoder, _experts]
  keys:
    {num_key_value_heads: 8, head_dim: 128, use_qk_norm: true, attention_chunk_size: 8192,
     full_attention_interval: 4, num_experts: 16, num_experts_per_tok: 1, intermediate_size: 8192,
     dense_intermediate_size: 16384, decoder_sparse_step: 1, moe_layers}
  always: {layer_cycle: [chunked_attention], num_shared_experts: 1}
  modules: {mlp: feed_forward, moe: feed_forward, shared: feed_forward.shared_expert}
  tower: llama4
  tied_by: text_config
gpt_oss:
  like: [_decoder, _alternating, _experts]
  keys: {num_key_value_heads: 8, head_dim: 64, sliding_window: 128, num_experts: 128, num_experts_per_tok: 4}
  always: {full_attention_interval: 2}
minimax_m2:
  like: [_decoder, _experts, _numbered_matrices]
  keys: {num_key_value_heads: 8, head_dim: 128, num_experts: 256, num_experts_per_tok: 8}
  always: {qk_norm: across_heads}
glm4_moe:
  like: [_decoder, _experts]
  keys:
    {num_key_value_heads: 8, partial_rotary_factor: 0.5, use_qk_norm, num_experts: 128,
     num_experts_per_tok: 8, moe_intermediate_size: 1408, num_shared_experts: 1, first_k_dense_replace: 1}
glm4v_moe:
  like: glm4_moe
  tower: glm4v
  tied_by: either
exaone_moe:
  like: [exaone4, _experts]
  keys:
    {num_experts: 64, num_experts_per_tok: 8, moe_intermediate_size: 1024, num_shared_experts: 1,
     first_k_dense_replace: 1}
ernie4_5_moe:
  like: [_decoder, _experts]
  keys:
    {num_key_value_heads: 4, tie_word_embeddings: true, num_experts: 64, num_experts_per_tok: 6,
     moe_intermediate_size: 1536, num_shared_experts: 2, first_k_dense_replace: 1,
     decoder_sparse_step: 1, moe_layer_end_index: -1}
hunyuan_v1_moe:
  like: [_decoder, _experts, _qk_norm]
  keys: {num_experts: 1, num_experts_per_tok: 1}
  always: {num_shared_experts: 1}
  modules: {shared: mlp.shared_mlp}
hy_v3:
  like: [_decoder, _experts, _qk_norm]
  keys:
    {num_key_value_heads: 8, head_dim: 128, num_experts: 192, num_experts_per_tok: 8,
     moe_intermediate_size: 1536, num_shared_experts: 1, first_k_dense_replace: 1}
  modules: {shared: mlp.shared_mlp|mlp.shared_experts}
afmoe:
  like: [_decoder, _alternating, _experts, _qk_norm]
  keys:
    {head_dim: 128, sliding_window: 1024, num_experts: 64, num_experts_per_tok: 6,
     moe_intermediate_size: 1408, num_shared_experts: 2, first_k_dense_replace: 1}
  always: {attn_output_gate: true}

# Latent attention

deepseek_v2:
  like: [_decoder, _mla, _experts]
  keys:
    {num_experts: 64, moe_intermediate_size: 1407, num_shared_experts: 2, first_k_dense_replace: 0,
     moe_layer_freq}
deepseek_v3:
  like: deepseek_v2
  keys:
    {num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 2048, num_shared_experts: 1,
     first_k_dense_replace: 3}
kimi_k2:
  like: deepseek_v3
kimi_k25:
  like: deepseek_v3
  tower: moonvit
glm4_moe_lite:
  like: deepseek_v3
  keys:
    {q_lora_rank: 768, qk_nope_head_dim: 192, v_head_dim: 256, num_experts: 64, num_experts_per_tok: 4,
     moe_intermediate_size: 1536, first_k_dense_replace: 1}
deepseek_v32:
  like: deepseek_v3
  keys: {index_topk: 2048, index_n_heads: 64, index_head_dim: 128}
  always: {layer_cycle: [indexed_attention]}
glm_moe_dsa:
  like: [deepseek_v32, _shared_indexers]
  keys: {q_lora_rank: 2048, qk_nope_head_dim: 192, v_head_dim: 256}
longcat_flash:
  like: [_decoder, _mla, _experts]
  keys: {num_experts: 512, num_experts_per_tok: 12, moe_intermediate_size: 2048, zero_expert_num: 256,
         num_nextn_predict_layers: 1}
  always: {sublayers: 2, mlp_beside_experts: true}
  modules: {attention: self_attn.0, mlp: mlps.0}

# Hybrids

qwen3_5:
  like: [_decoder, _gated_delta]
  keys: {num_key_value_heads: 4}
  tower: qwen3_5
qwen3_5_moe:
  like: [qwen3_5, _experts]
  keys:
    {num_key_value_heads: 2, num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 512,
     shared_intermediate_size: 512}
  modules: {shared: mlp.shared_expert}
qwen3_next:
  like: qwen3_5_moe
  keys: {num_experts: 512, num_experts_per_tok: 10, decoder_sparse_step: 1, mlp_only_layers}
  always: {num_nextn_predict_layers: 1}
  tower: null
nemotron_h:
  like: [_decoder, _mamba2]
  keys:
    {num_key_value_heads: 8, head_dim: 128, hybrid_override_pattern, mamba_d_head: 64,
     mamba_d_state: 128, mamba_n_groups: 8, num_experts: 8, num_experts_per_tok: 2,
     moe_intermediate_size: 7688, shared_intermediate_size: 7688, moe_latent_size}
  always: {one_block_per_layer: true, gated_mlp: false, rotary: false, tie_word_embeddings: false}
  modules: {attention: mixer, recurrent: mixer, mlp: mixer, moe: mixer, shared: mixer.shared_experts}
granitemoehybrid:
  like: [granitemoe, _mamba2]
  keys: {shared_intermediate_size: 1024, dense_intermediate_size: 1024}
  spelt: {dense_intermediate_size: [shared_intermediate_size]}
  always: {layer_cycle: [linear_attention], rotary: false}
  modules: {mlp: shared_mlp, shared: shared_mlp, gate: input_linear, up: input_linear, down: output_linear}
falcon_h1:
  like: [_decoder, _mamba2]
  keys: {num_key_value_heads: 8, mamba_d_ssm: 1024}
  always: {layer_types: null, layer_cycle: [hybrid]}
  modules: {mlp: feed_forward}
lfm2:
  like: [_decoder, _qk_norm]
  keys:
    {num_key_value_heads: 8, tie_word_embeddings: true, full_attn_idxs, conv_L_cache: 3,
     block_auto_adjust_ff_dim: true, block_ffn_dim_multiplier: 1, block_multiple_of: 256}
  modules: {output: out_proj, recurrent: conv, mlp: feed_forward, gate: w1, up: w3, down: w2}
lfm2_moe:
  like: [lfm2, _experts]
  keys: {num_experts: 32, num_experts_per_tok: 4, moe_intermediate_size: 1792, first_k_dense_replace: 2}
  always: {block_auto_adjust_ff_dim: false}
  modules: {moe: feed_forward, expert: w2|down_proj}
kimi_linear:
  like: [deepseek_v3, _kimi_delta, _numbered_matrices]
  keys:
    {model_max_length: 1048576, q_lora_rank, moe_intermediate_size: 1024, first_k_dense_replace: 1,
     mla_use_output_gate, moe_latent_size, attn_res_block_size}
  spelt: {model_max_length: [max_position_embeddings]}
  always:
    tie_word_embeddings: false
    first_layers: [linear_attention]
    layer_cycle: [linear_attention, linear_attention, linear_attention, full_attention]
  modules: {shared: block_sparse_moe.shared_experts|mlp.shared_experts, latent: routed_expert_down_proj}
kimi_k3:
  like: kimi_linear
  tower: moonvit
glm5_next:
  like: [deepseek_v3, _kimi_delta, _shared_indexers]
  keys:
    {qk_nope_head_dim: 256, qk_rope_head_dim: 0, v_head_dim: 256, index_kpool: 16, hc_mult: 4,
     linear_num_heads: 64, num_experts: 288}
  always:
    full_attention_type: indexed_attention
    layer_cycle: [linear_attention, linear_attention, linear_attention, indexed_attention]
  tower: glm5_next

# Shapes that differ by layer. A key that starts with global_ or swa_ holds for those layers.

gemma4:
  like: [gemma, _alternating, _qk_norm]
  keys:
    {num_key_value_heads: 4, sliding_window: 512, global_head_dim: 512, global_num_key_value_heads,
     attention_k_eq_v, num_kv_shared_layers: 0, use_double_wide_mlp,
     hidden_size_per_layer_input: 256, vocab_size_per_layer_input: 262144,
     has_experts, num_experts, num_experts_per_tok, moe_intermediate_size}
  spelt: {has_experts: [enable_moe_block]}
  always: {full_attention_interval: 6, last_layer: full_attention, mlp_beside_experts: true}
  modules: {moe: ""}
  tower: gemma4
mimo_v2_flash:
  like: [_decoder, _experts]
  keys:
    {num_key_value_heads: 4, head_dim: 192, v_head_dim: 128, sliding_window: 128, hybrid_layer_pattern,
     swa_num_attention_heads, swa_num_key_value_heads, swa_head_dim, swa_v_head_dim, swa_rope_theta,
     partial_rotary_factor: 0.334, num_experts: 256, num_experts_per_tok: 8,
     moe_intermediate_size: 2048, moe_layer_freq, first_k_dense_replace: 1}
  always:
    windowed_kv_heads_factor: 2
    num_nextn_predict_layers: 1
    first_layers: [full_attention, sliding_attention, sliding_attention, sliding_attention,
                   sliding_attention, full_attention]
    layer_cycle: [sliding_attention]
    full_attention_interval: 6
step3p7:
  like: [_decoder, _experts, _qk_norm]
  keys:
    {num_key_value_heads: 8, head_dim: 128, swa_num_attention_heads, gating: per-head,
     num_experts: 288, num_experts_per_tok: 8, moe_intermediate_size: 1280,
     shared_intermediate_size: 1280, first_k_dense_replace: 3, moe_layers, moe_layer_freq}
  always: {layer_cycle: [full_attention]}
  modules: {moe: moe|mlp, shared: share_expert|mlp.shared_experts}
  tower: step3p7
  tied_by: outer
step3p5:
  like: step3p7
  tower: null

# Block-sparse and compressed attention

minimax_m3:
  like: [_decoder, _experts, _qk_norm, _numbered_matrices]
  keys:
    {num_key_value_heads: 4, head_dim: 128, rotary_dim: 64, sparse_attention_config,
     sparse_attention_freq, index_n_heads: 4, index_head_dim: 128, index_block_size: 128,
     index_topk_blocks: 16, num_experts: 128, num_experts_per_tok: 4, intermediate_size: 3072,
     dense_intermediate_size: 12288, shared_intermediate_size: 3072, moe_layer_freq}
  spelt: {num_nextn_predict_layers: [num_mtp_modules]}
  modules: {shared: block_sparse_moe.shared_experts|mlp.shared_experts}
minimax_m3_vl:
  like: minimax_m3
  tower: minimax_m3
  tied_by: either
deepseek_v4:
  like: [_decoder, _experts]
  keys:
    {head_dim: 512, qk_rope_head_dim: 64, q_lora_rank: 1024, o_groups: 8, o_lora_rank: 1024,
     sliding_window: 128, compress_ratios, compress_rope_theta: 160000,
     compress_rates: {compressed_sparse_attention: 4, heavily_compressed_attention: 128},
     index_topk: 512, index_n_heads: 64, index_head_dim: 128, hc_mult: 4,
     num_experts: 256, num_experts_per_tok: 6, moe_intermediate_size: 2048}
  always:
    num_shared_experts: 1
    overlapping_groups: true
    rotary_bytes: 4
    first_layers: [heavily_compressed_attention, heavily_compressed_attention]
    layer_cycle: [heavily_compressed_attention, compressed_sparse_attention]
  modules:
    {attention: attn|self_attn, q: wq_b|q_b_proj, output: wo_b|o_b_proj, moe: ffn|mlp,
     expert: w2|down_proj, shared: ffn.shared_experts|mlp.shared_experts,
     gate: w1|gate_proj, up: w3|up_proj, down: w2|down_proj}
deepseek_ref:
  like: deepseek_v4
deepseek_v41:
  like: deepseek_v4
  keys:
    {kv_source_layer_ids, index_source_layer_ids, engram_layer_ids, engram_n_heads, engram_head_dim,
     engram_max_ngram_size}
  always: {overlapping_groups: false}
  tower: deepseek_v41
