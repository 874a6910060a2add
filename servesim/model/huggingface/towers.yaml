# One entry for each kind of `vision_config`. An entry may have:
#
#   like       the entry that it starts from
#   keys       the keys that its code reads there, each with its default
#   outer      the same for keys beside `vision_config`
#   spec       fields of a spec's `vision`, beyond the plain sizes
#   projector  its matrices, as [inputs, outputs] or [inputs, outputs, rows for each token]
#   other      the sizes of what else it loads
#
# A size is a product of numbers and names. A name is a key, `text` for the language model's hidden
# size, `group` for the patches in a token, or `grid` for those in `image_size`.
# Defaults are those of Transformers 5.27, and so are the limits on tokens unless a note says more.

_spellings:
  num_hidden_layers: [depth, layers, vt_num_hidden_layers]
  hidden_size: [width, vt_hidden_size]
  num_attention_heads: [num_heads, heads, vt_num_attention_heads]
  intermediate_size: [vt_intermediate_size]
  spatial_merge_size:
    [merge_size, merge_kernel_size, pooling_kernel_size, downsample_ratio,
     img_token_compression_config.spatial_merge_size]
  temporal_patch_size: [patch_temporal, img_token_compression_config.temporal_patch_size]
  pos_emb_height: [init_pos_emb_height]
  pos_emb_width: [init_pos_emb_width]

siglip:
  keys:
    {num_hidden_layers: 12, hidden_size: 768, num_attention_heads: 12, intermediate_size: 3072,
     patch_size: 16, image_size: 224, vision_use_head: true}
  outer: {mm_tokens_per_image: 256}
  spec: {tiling: {view: image_size}}
  projector: [[hidden_size, text]]
  other:
    - grid * hidden_size
    - vision_use_head * 4 * hidden_size * hidden_size
    - vision_use_head * 2 * hidden_size * intermediate_size
gemma4:
  keys:
    {num_hidden_layers: 16, hidden_size: 768, num_attention_heads: 12, num_key_value_heads: 12,
     head_dim: 64, intermediate_size: 3072, patch_size: 16, spatial_merge_size: 3,
     position_embedding_size: 10240}
  outer: {vision_soft_tokens_per_image: 280}
  spec: {gated: true, min_tokens: vision_soft_tokens_per_image, max_tokens: vision_soft_tokens_per_image}
  projector: [[hidden_size, text]]
  other: [2 * position_embedding_size * hidden_size]
llama4:
  keys:
    {num_hidden_layers: 34, hidden_size: 768, num_attention_heads: 16, intermediate_size: 5632,
     patch_size: 14, image_size: 448, pixel_shuffle_ratio: 0.5, projector_input_dim: 4096,
     projector_output_dim: 4096, vision_output_dim: 7680}
  spec: {tiling: {view: image_size, tile: image_size, max_tiles: 16}}
  projector:
    - [intermediate_size, projector_input_dim]
    - [projector_output_dim, projector_output_dim]
    - [vision_output_dim, text]
  other: [grid * hidden_size]
pixtral:
  keys:
    {num_hidden_layers: 24, hidden_size: 1024, num_attention_heads: 16, intermediate_size: 4096,
     patch_size: 16, image_size: 1024}
  outer: {spatial_merge_size: 2}
  spec: {gated: true, max_side: image_size}
  projector: [[group * hidden_size, hidden_size], [hidden_size, text], [text, text]]
qwen2_5_vl:  # The released processors of Qwen2.5-VL and Qwen3-VL allow 16,384 tokens.
  keys:
    {num_hidden_layers: 32, hidden_size: 3584, num_attention_heads: 16, intermediate_size: 3420,
     patch_size: 14, spatial_merge_size: 2, temporal_patch_size: 2, out_hidden_size: 3584,
     window_size: 112, fullatt_block_indexes: [7, 15, 23, 31]}
  spec: {gated: true, window: window_size, min_tokens: 4}
  projector: [[group * hidden_size, group * hidden_size], [group * hidden_size, out_hidden_size]]
qwen3_5:
  keys:
    {num_hidden_layers: 27, hidden_size: 1152, num_attention_heads: 16, intermediate_size: 4304,
     patch_size: 16, spatial_merge_size: 2, temporal_patch_size: 2, out_hidden_size: 3584,
     num_position_embeddings: 2304}
  spec: {min_tokens: 4}
  projector: [[group * hidden_size, group * hidden_size], [group * hidden_size, out_hidden_size]]
  other: [num_position_embeddings * hidden_size]
qwen3_vl:
  like: qwen3_5
  keys: {deepstack_visual_indexes: [8, 16, 24]}
glm5_next:
  keys:
    {num_hidden_layers: 24, hidden_size: 1024, num_attention_heads: 16, intermediate_size: 4096,
     patch_size: 14, spatial_merge_size: 2, temporal_patch_size: 2, out_hidden_size: 1536,
     projection_intermediate_size: 10240}
  spec: {gated: true, min_tokens: 16, max_tokens: 8000}
  projector:
    - [group * hidden_size, out_hidden_size]
    - [out_hidden_size, out_hidden_size]
    - [out_hidden_size, 2 * projection_intermediate_size]
    - [projection_intermediate_size, out_hidden_size]
glm4v:
  keys:
    {num_hidden_layers: 24, hidden_size: 1536, num_attention_heads: 12, intermediate_size: 13696,
     patch_size: 14, spatial_merge_size: 2, temporal_patch_size: 2, out_hidden_size: 4096,
     image_size: 336}
  spec: {width: out_hidden_size, gated: true, min_tokens: 8, max_tokens: 7500}
  projector:
    - [group * hidden_size, out_hidden_size]
    - [out_hidden_size, out_hidden_size]
    - [out_hidden_size, 2 * intermediate_size]
    - [intermediate_size, out_hidden_size]
  other: [grid * hidden_size]
moonvit:
  keys:
    {num_hidden_layers: 27, hidden_size: 1152, num_attention_heads: 16, intermediate_size: 4304,
     qkv_hidden_size, patch_size: 14, spatial_merge_size: 2, pos_emb_height: 64, pos_emb_width: 64}
  spec: {max_tokens: 4096}
  projector: [[group * hidden_size, group * hidden_size], [group * hidden_size, text]]
  other: [pos_emb_height * pos_emb_width * hidden_size]
muse_glimmer:
  keys:
    {num_hidden_layers: 50, hidden_size: 1536, num_attention_heads: 16, intermediate_size: 8960,
     patch_size: 14, spatial_merge_size: 2, temporal_patch_size: 2, pos_emb_height: 32,
     pos_emb_width: 32, layer_types, full_attention_interval: 4}
  outer: {out_hidden_size: 6144, projector_hidden_size: 4096}
  spec: {window: pos_emb_height * patch_size, max_tokens: 4096}
  projector:
    - [out_hidden_size, projector_hidden_size]
    - [projector_hidden_size, projector_hidden_size]
    - [projector_hidden_size, text]
  other: [pos_emb_height * pos_emb_width * hidden_size]
step3p7:  # Two strided convolutions of 3 × 3 merge its patches.
  keys:
    {num_hidden_layers: 47, hidden_size: 1536, num_attention_heads: 16, mlp_ratio: 5.833333333333333,
     patch_size: 14, image_size: 728, spatial_merge_size: 4}
  spec: {width: mlp_ratio * hidden_size, tiling: {view: image_size, tile: 504, max_tiles: 36, slack: 0.2}}
  projector:
    - [9 * hidden_size, 2 * hidden_size, 4]
    - [18 * hidden_size, 4 * hidden_size]
    - [4 * hidden_size, text]
  other: [grid * hidden_size]
minimax_m3:
  keys:
    {num_hidden_layers: 32, hidden_size: 1280, num_attention_heads: 16, intermediate_size: 5120,
     patch_size: 14, spatial_merge_size: 2, temporal_patch_size: 2}
  outer: {projector_hidden_size: 6144}
  spec: {min_tokens: 4, max_tokens: 576}
  projector:
    - [hidden_size, projector_hidden_size, group]
    - [projector_hidden_size, text, group]
    - [group * text, projector_hidden_size]
    - [projector_hidden_size, text]
deepseek_v41:  # From vLLM 0.36, as Transformers lacks it.
  keys:
    {num_hidden_layers, hidden_size, num_attention_heads, intermediate_size, patch_size,
     spatial_merge_size, max_image_tokens}
  spec: {gated: true, max_tokens: max_image_tokens}
  projector: [[group * hidden_size, text], [text, text]]
