# fault(NAME SUITE FILE UNIT CASES RIGHT WRONG): in kernels/cuda/FILE, the text RIGHT becomes WRONG.
# UNIT is then compiled again, and the cases whose names contain CASES must fail. RIGHT must
# occur exactly once, so an edit of a kernel's line that it quotes must update it.

fault(wrong_index quick attention_decode.cu attention_decode.cu paged_attention*NESTED
      "blockIdx.z, row / group" "blockIdx.z, row % group")
fault(missing_barrier quick attention_flash.cuh attention_prefill.cu paged_attention*queries
      "__syncthreads(); /* `values` has landed" "/* `values` has landed")
fault(wrong_mask quick attention_flash.cuh attention_tree.cu tree_attention*BUSH
      "positions[r] >= end" "positions[r] > end")

fault(strip_sums_not_awaited full gemm_warp.cuh mlp.cu fused_mlp
      "tiles[j]);\n        __syncthreads();" "tiles[j]);")
fault(ticket_not_reset full gemm_warp.cuh mlp.cu fused_mlp "*ticket = 0;" "")
fault(strip_edge_summed full gemm_warp.cuh lora_shrink.cu fused_normed_linear
      "if (!place.inside) tile = {};" "")
fault(tiles_not_awaited full gemm_warp.cuh mlp.cu fused_mlp "cp_async_wait<1>" "cp_async_wait<2>")
fault(ring_overwritten_by_sums full gemm_warp.cuh mlp.cu fused_mlp
      "__syncthreads(); /* every warp has left" "/* every warp has left")
fault(fold_not_scaled quick lora_fold.cu lora_fold.cu linear*folds "values * scale" "values * (scale / scale)")
fault(fold_scale_rounded full lora_fold.cu lora_fold.cu folding_changes
      "value -= __bfloat162float(__float2bfloat16(value))" "value = 0.0f")
fault(fold_keeps_old_columns full lora_fold.cu lora_fold.cu adapters_take_turns
      "row >= static_cast<size_t>(fold.n_rows)"
      "row >= static_cast<size_t>(fold.n_rows) || column >= fold.from.n_columns")
fault(copy_leaves_no_room full lora_shrink.cu lora_shrink.cu linear*folds
      "x.n_columns + FOLD_COLUMNS" "x.n_columns")
fault(epilogue_reads_past_the_rows full lora_expand.cu lora_expand.cu linear:
      "row < n_rows ? row : first_row" "row")
fault(noise_bound_too_low full sampling.cu sampling.cu sample
      "token)) + 1) * ABOVE_LN_2" "token))) * ABOVE_LN_2")
fault(top_k_keeps_one_more full sampling.cu sampling.cu sample*truncated
      "count >= draw.top_k" "count > draw.top_k")
fault(top_p_not_renormalised full sampling.cu sampling.cu sample*truncated
      "top_p * mass_above(cutoff)" "top_p * mass_above(-INFINITY)")
fault(zeros_do_not_tie full sampling.cu sampling.cu top_logprobs
      "logit == 0.0f ? 0.0f : logit" "logit")
fault(buckets_not_awaited full scoring.cu scoring.cu score*distilled
      "__syncthreads(); /* every bucket's" "/* every bucket's")
fault(forfeit_ties full advantages.cu advantages.cu advantages
      "(finished) - outcomes.penalty" "(finished)")

fault(wrong_fragment_layout full mma_tiles.cuh attention_tree.cu tree_attention
      "lane % 8 + lane / 16 * 8, lane / 8 % 2" "lane % 16, lane / 16")
fault(wrong_kv_head full attention_tree_backward.cu attention_tree_backward.cu tree_attention
      "head / group_size(heads)" "head % heads.n_kv")
fault(read_past_the_pages full attention_prefill.cu attention_prefill.cu paged_attention
      "min(key, n_keys - 1)" "key")
fault(missing_first_barrier full attention_flash.cuh attention_tree.cu tree_attention
      "__syncthreads(); /* `keys` has landed" "/* `keys` has landed")
fault(missing_key_stage_barrier full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention "__syncthreads(); /* these keys" "/* these keys")
fault(missing_query_stage_barrier full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention "__syncthreads(); /* this stage" "/* this stage")
fault(missing_handover_barrier full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention "__syncthreads(); /* `weights`" "/* `weights`")
fault(short_copy_wait full attention_decode.cu attention_decode.cu paged_attention
      "cp_async_wait<DECODE_STAGES - 2>" "cp_async_wait<DECODE_STAGES - 1>")
fault(wrong_backward_mask full attention_tree_backward.cu attention_tree_backward.cu tree_attention
      "token >= end" "token > end")
fault(closing_step_unmasked full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention "end_token > range.least" "end_token > range.least + 1")
fault(squares_overlap full attention_tree_backward.cu attention_tree_backward.cu tree_attention
      "n_before + sum - own" "sum - own")
fault(later_round_repeats_heads full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention*61 "round_index * at_once + place" "place")
fault(later_band_overwrites full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention*51 "first_tile > 0) add_stored" "first_tile < 0) add_stored")
fault(score_columns_in_order full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention "8 * (c / 2) + 2 * t + c % 2" "OWN * t + c")
fault(first_square_not_cleared full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention*256 "early < first_token" "early < 0")
fault(last_square_not_cleared full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention*96 "late >= range.greatest" "late > range.greatest")
fault(stage_overwritten_by_gradients full attention_tree_backward.cu attention_tree_backward.cu
      tree_attention "__syncthreads(); /* the loop's" "/* the loop's")
fault(small_tile_placed_as_wide full attention_tree.cu attention_tree.cu tree_attention*small
      "last_first() * BLOCK_ROWS<ROWS>" "last_first() * BLOCK_ROWS<WARP_ROWS<DIM>>")
fault(seen_tile_skipped full attention_tree.cuh attention_tree.cu tree_attention
      "range.greatest > first_token" "range.greatest > first_token + 1")
fault(closing_tile_unmasked full attention_tree.cuh attention_tree.cu tree_attention
      "range.least <= last_token" "range.least < last_token")
fault(diagonal_tile_unmasked full attention_tree.cuh attention_tree.cu tree_attention
      "TILE_KEYS - 1 > first_token" "TILE_KEYS - 2 > first_token")
fault(causal_tile_skipped full attention_prefill.cu attention_prefill.cu paged_attention
      "next_key >= n_keys" "next_key + 1 >= n_keys")
fault(causal_tile_unmasked full attention_prefill.cu attention_prefill.cu paged_attention
      "next_key - 1 > first_position" "next_key - 2 > first_position")
fault(wrong_decode_head full attention_decode.cu attention_decode.cu paged_attention
      "tile % heads.n_kv" "tile / heads.n_kv")
fault(read_past_the_run full attention_decode.cu attention_decode.cu paged_attention
      "run.n_keys - 1" "run.n_keys + STEP_KEYS")
fault(last_step_unmasked full attention_decode.cu attention_decode.cu paged_attention
      "n_left < STEP_KEYS" "n_left < STEP_KEYS - 1")
fault(deep_level_unmerged full attention_decode.cu attention_decode.cu paged_attention
      "prefixes[sequence].level + 1" "min(prefixes[sequence].level + 1, SHARED_PREFIX_LEVELS - 1)")

fault(replayed_state_not_decayed quick delta_rule.cu delta_rule.cu delta_rule*trunk
      "state.for_each([&](float &element, int, int) { element *= decay; });" "(void)decay;")
fault(chunk_not_awaited full delta_rule.cuh delta_rule.cu delta_rule
      "__syncthreads(); /* the last chunk" "/* the last chunk")
fault(columns_not_awaited full delta_rule.cuh delta_rule.cu delta_rule
      "__syncthreads(); /* every warp's" "/* every warp's")
fault(inverse_not_awaited full delta_rule.cu delta_rule.cu delta_rule
      "__syncthreads(); /* A is whole" "/* A is whole")
fault(padding_counts full delta_rule.cuh delta_rule_backward.cu delta_rule
      "j <= i && i < n ?" "j <= i && i <= n ?")
fault(branch_gradient_replaced full delta_rule_backward.cu delta_rule_backward.cu delta_rule
      "n_heads + head, true);" "n_heads + head, false);")
fault(leaf_gradient_carried full delta_rule_backward.cu delta_rule_backward.cu delta_rule
      "if (chunk.from != CARRIED) dstate.clear();" "")
fault(state_fetched_early full delta_rule_backward.cu delta_rule_backward.cu delta_rule
      "__syncthreads(); /* what the state" "/* what the state")
fault(own_until_counts full delta_rule_backward.cu delta_rule_backward.cu delta_rule
      "of_log += i < t ?" "of_log += i <= t ?")
fault(wrong_transposition full mma_tiles.cuh delta_rule_backward.cu delta_rule
      "2 * from.block + lane / 8 % 2" "2 * from.block + lane / 16")
fault(decode_skips_decay full delta_rule.cu delta_rule.cu delta_sequences
      "state = state * __expf(gate.log_decay);" "")
fault(newest_tail_first full delta_conv.cu delta_conv.cu delta_sequences
      "back = CONV_HISTORY - 1; back >= 0; back--" "back = 0; back < CONV_HISTORY; back++")
fault(branch_not_reached full delta_conv.cu delta_conv.cu delta_conv
      "? recurrence.ends[below] :" "? end :")
fault(fixed_part_turns full rope.cu rope.cu rope "column = turns ? pair : 2 * pair" "column = pair")
fault(repeats_overwritten full gradients.cu gradients.cu head:
      "int i = starts ? starts[r] : r;" "int i = starts ? end - 1 : r;")

fault(gate_taken_for_query full gates.cu gates.cu query_gates
      "is_query_part && piece % 2 ?" "is_query_part && piece % 2 == 0 ?")
fault(gate_slope_squared full gates.cu gates.cu sigmoid_gate "sigmoid(gate * -1.0f)" "sigmoid(gate)")
fault(norm_over_half_a_head full gates.cu gates.cu gated_norm
      "total(x * x), norm.width / VECTOR" "total(x * x), norm.width / VECTOR / 2")
fault(parts_overwrite_sums full sums.cu sums.cu gated_norm "load_floats(sums + column) + sum" "sum")
fault(group_member_dropped full sums.cu sums.cu tree_attention "member = 0;" "member = 1;")
fault(packed_without_room full weights.cu weights.cu matrix_pack
      "row * matrix_stride(&matrix)" "row * matrix.n_in")
fault(shift_dropped full weights.cu weights.cu floats_shift "first) + shift" "first) + 0 * shift")
fault(wide_head_scaled_as_narrow full attention_flash.cuh attention_tree.cu tree_attention*256
      ": 0.0625f" ": 0.125f")
