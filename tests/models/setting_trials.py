"""For each key of a checkpoint's files: another value, and what foveal must make of it.

TRIALS has a table for each part of the files. A key that transformers reads must be in its table.
A table may also hold keys that only vLLM reads, which are tried where `for_all` is set.
"""

from dataclasses import dataclass, field
from enum import Enum


class Outcome(Enum):
    FOLLOWED = "the result changes, and is transformers'"
    REFUSED = "the start fails with the key's name"
    RESHAPES = "the start fails with the key's name, or with the tensors that no longer fit"
    INERT = "the result stays, in transformers too"
    ELSEWHERE = "it is not tried here: it is another key's alias, has its own test, or no oracle"


@dataclass
class Trial:
    outcome: Outcome
    value: object = None  # Or a function of the present value and a random.Random.
    given: dict = field(default_factory=dict)  # Other settings that it needs, by "part.key".
    for_all: bool = False


def followed(value, given=None, for_all=False):
    return Trial(Outcome.FOLLOWED, value, given or {}, for_all)


def refused(value, given=None, for_all=False):
    return Trial(Outcome.REFUSED, value, given or {}, for_all)


def inert(value):
    return Trial(Outcome.INERT, value)


def between(least, most):
    return lambda _, rng: round(rng.uniform(least, most), 3)


def each(keys, entry):
    """One entry for several keys, which spaces divide."""
    return dict.fromkeys(keys.split(), entry)


def by_family(usual, **exceptions):
    """An exception covers the families whose names start with its own; the longest wins."""
    return {"": usual, **exceptions}


ELSEWHERE = Trial(Outcome.ELSEWHERE)
DOUBLED = Trial(Outcome.RESHAPES, lambda value, _: 2 * value)
FLIPPED = Trial(Outcome.RESHAPES, lambda value, _: not value)
OTHER_ID = refused(7)
CODE = "custom.Class"
YARN = {
    "text.rope_theta": None,  # transformers fails on GLM's flat config with both.
    "rope.rope_type": "yarn",
    "rope.factor": 4.0,
    "rope.original_max_position_embeddings": 256,
    "rope.low_freq_factor": None,
    "rope.high_freq_factor": None,
}
LLAMA3 = {
    **YARN,
    "rope.rope_type": "llama3",
    "rope.low_freq_factor": 1.0,
    "rope.high_freq_factor": 4.0,
}
YARN_BY_LENGTH = {**YARN, "rope.original_max_position_embeddings": None}
WINDOWS = {"text.use_sliding_window": True, "text.sliding_window": 9, "text.max_window_layers": 1}
CLASSES = {"0": "no", "1": "yes"}

# What every level of config.json has.
LEVEL = {
    **dict.fromkeys(["architectures", "name_or_path", "_commit_hash"], ELSEWHERE),
    **dict.fromkeys(["dtype", "torch_dtype"], ELSEWHERE),  # The default of --dtype.
    **dict.fromkeys(["output_attentions", "return_dict"], ELSEWHERE),  # Python's return values.
    "transformers_version": inert("4.0.0"),
    "output_hidden_states": inert(True),
    "chunk_size_feed_forward": inert(4),
    "id2label": inert(CLASSES),
    "label2id": inert({name: int(id) for id, name in CLASSES.items()}),
    "num_labels": inert(2),
    "problem_type": inert("regression"),
    "attn_implementation": inert("eager"),
    "experts_implementation": inert("eager"),
    "initializer_range": inert(0.5),
    "attention_dropout": inert(0.5),
    "use_cache": inert(False),
    "pad_token_id": inert(3),
    "per_layer_config": refused({"0": {"hidden_act": "gelu"}}),
    "is_encoder_decoder": refused(True),
}
TOP = {
    **LEVEL,
    "architectures": refused(["MambaForCausalLM"]),
    "model_type": refused("granite", for_all=True),
    "auto_map": refused({"AutoModelForCausalLM": CODE}, for_all=True),
    "tie_word_embeddings": ELSEWHERE,  # A stored head is used, whatever it says.
    "image_token_id": by_family(OTHER_ID, gemma3=ELSEWHERE),
    "image_token_index": OTHER_ID,
    "boi_token_index": OTHER_ID,
    "boi_token_id": ELSEWHERE,
    "video_token_id": by_family(OTHER_ID, glm4v=inert(7)),
    **dict.fromkeys(["eoi_token_id", "eoi_token_index"], inert(7)),
    **{
        f"{kind}_{end}_token_id": inert(7)
        for kind in ("vision", "image", "video")
        for end in ("start", "end")
    },
    "mm_tokens_per_image": followed(4, {"processor.image_seq_length": 4}),
    "scale_factor": DOUBLED,
}
TEXT = {
    **LEVEL,
    **each(
        "vocab_size hidden_size num_attention_heads moe_intermediate_size "
        "num_experts shared_expert_intermediate_size linear_conv_kernel_dim linear_key_head_dim "
        "linear_value_head_dim linear_num_value_heads linear_num_key_heads num_key_value_heads "
        "num_hidden_layers",
        DOUBLED,
    ),
    **dict.fromkeys(["attention_bias", "mlp_bias"], FLIPPED),
    "head_dim": Trial(Outcome.RESHAPES, 16),
    "intermediate_size": by_family(DOUBLED, qwen3_vl_moe=inert(7)),  # Which has no dense layer.
    "decoder_sparse_step": Trial(Outcome.RESHAPES, 2),
    "mlp_only_layers": Trial(Outcome.RESHAPES, [0]),
    "full_attention_interval": Trial(Outcome.RESHAPES, 1, {"text.layer_types": None}),
    "hidden_act": by_family(followed("gelu"), qwen3_5=refused("gelu")),
    "hidden_activation": followed("silu"),
    "rms_norm_eps": followed(between(0.01, 0.1)),
    "num_experts_per_tok": followed(1),
    "norm_topk_prob": by_family(
        ELSEWHERE,
        qwen3_moe=followed(True),
        qwen3_vl_moe=refused(False, for_all=True),
        qwen3_5_moe=refused(False, for_all=True),
    ),
    "query_pre_attn_scalar": followed(50),
    "max_position_embeddings": followed(1024, YARN_BY_LENGTH),
    "original_max_position_embeddings": by_family(followed(64, YARN), gemma3=refused(64, YARN)),
    "rope_theta": followed(between(100, 1000), {"rope.rope_theta": None}),
    "rope_local_base_freq": followed(between(100, 1000)),
    "partial_rotary_factor": by_family(
        refused(0.5, for_all=True),
        qwen3_5=followed(0.5, {"rope.partial_rotary_factor": None}),
        glm4v=followed(1.0, {"rope.mrope_section": [4, 6, 6]}),
    ),
    **dict.fromkeys(["rope_parameters", "rope_scaling"], ELSEWHERE),
    "use_sliding_window": followed(True, {**WINDOWS, "text.use_sliding_window": False}),
    "max_window_layers": followed(2, WINDOWS),
    "sliding_window": by_family(
        refused(5, for_all=True),
        qwen3=followed(5, WINDOWS),
        qwen3_vl=refused(5, for_all=True),
        qwen3_5=refused(5, for_all=True),
        gemma3=followed(5),
    ),
    "sliding_window_pattern": followed(2),
    "layer_types": by_family(
        refused(["sliding_attention"] * 3),
        qwen3=followed(["sliding_attention"] * 3, WINDOWS),
        qwen3_moe=refused(["sliding_attention"] * 3),
        qwen3_vl=refused(["sliding_attention"] * 3),
        qwen3_5=Trial(Outcome.RESHAPES, lambda types, _: types[::-1]),
        gemma3=followed(["full_attention", "sliding_attention"] * 2),
    ),
    "final_logit_softcapping": refused(30.0),
    "attn_logit_softcapping": ELSEWHERE,  # transformers drops it; see test_gemma3.py.
    "use_bidirectional_attention": refused(True),
    "is_causal": refused(False),
    "logit_scale": refused(2.0, for_all=True),
    "attention_chunk_size": refused(8, for_all=True),
    "output_gate_type": by_family(ELSEWHERE, qwen3_5=refused("sigmoid", for_all=True)),
    "attn_output_gate": by_family(ELSEWHERE, qwen3_5=refused(False, for_all=True)),
    "layer_scale": by_family(ELSEWHERE, qwen3_5=refused(True, for_all=True)),
    "linear_allow_neg_eigval": by_family(ELSEWHERE, qwen3_5=refused(True, for_all=True)),
    "tie_word_embeddings": ELSEWHERE,
    "eos_token_id": ELSEWHERE,
    "bos_token_id": inert(3),
    "pretraining_tp": inert(2),
    "output_router_logits": inert(True),
    "router_aux_loss_coef": inert(0.5),
}
ROPE = {
    "rope_type": followed("linear", YARN),
    # For Gemma, transformers loses a kind under this older name, and foveal follows it.
    "type": by_family(
        followed("linear", {**YARN, "rope.rope_type": None, "rope.type": "yarn"}), gemma3=ELSEWHERE
    ),
    "rope_theta": followed(between(100, 1000)),
    "partial_rotary_factor": by_family(
        refused(0.5),
        qwen3_5=followed(0.5),
        glm4v=followed(1.0, {"rope.mrope_section": [4, 6, 6]}),
    ),
    "factor": followed(between(8, 16), YARN),
    "original_max_position_embeddings": followed(64, YARN),
    "attention_factor": followed(between(1.5, 2), YARN),
    "beta_fast": followed(between(2, 4), YARN),
    "beta_slow": followed(between(8, 16), YARN),
    "mscale": followed(between(2, 3), {**YARN, "rope.mscale_all_dim": 1.0}),
    "mscale_all_dim": followed(between(2, 3), {**YARN, "rope.mscale": 1.0}),
    # For Gemma, transformers looks for it at the wrong level, and foveal follows it.
    "truncate": by_family(followed(False, YARN), gemma3=ELSEWHERE),
    "low_freq_factor": followed(between(2, 3), LLAMA3),
    "high_freq_factor": followed(between(8, 16), LLAMA3),
    **dict.fromkeys(["short_factor", "long_factor"], ELSEWHERE),  # Of longrope, which is refused.
    "mrope_section": by_family(followed([30, 1, 1]), glm4v=followed([4, 1, 3])),
    "mrope_interleaved": by_family(refused(False), glm4v=refused(True, for_all=True)),
    "rope_dim": refused(8, for_all=True),
}
VISION = {
    **LEVEL,
    "is_encoder_decoder": inert(True),
    **each(
        "depth num_hidden_layers hidden_size intermediate_size patch_size spatial_merge_size "
        "temporal_patch_size out_hidden_size num_position_embeddings image_size",
        DOUBLED,
    ),
    "attention_bias": FLIPPED,
    **dict.fromkeys(["num_heads", "num_attention_heads"], followed(4)),
    **dict.fromkeys(["in_channels", "num_channels"], refused(1)),
    **dict.fromkeys(["rms_norm_eps", "layer_norm_eps"], followed(between(0.1, 0.5))),
    "hidden_act": by_family(followed("silu"), glm4v=followed("gelu")),
    "deepstack_visual_indexes": by_family(
        followed([0, 1, 3]), qwen3_vl_moe=Trial(Outcome.RESHAPES, [0])
    ),
    "rope_theta": followed(between(10, 100)),
    "rope_parameters": followed({"rope_type": "axial", "rope_theta": 50.0}),
    "rope_scaling": refused({"rope_type": "linear", "factor": 2.0}),
    "partial_rotary_factor": inert(0.5),
}
SQUARE = {"height": 40, "width": 40}
# These describe the arrays that Python passes in and gets back.
ABOUT_ARRAYS = each(
    "data_format input_data_format device return_tensors video_metadata return_metadata "
    "return_row_col_info",
    ELSEWHERE,
)
# What image and video processors share.
PIXELS = {
    **ABOUT_ARRAYS,
    **dict.fromkeys(["do_resize", "do_rescale", "do_normalize"], refused(False)),
    "rescale_factor": refused(0.5),
    "resample": by_family(followed(2), gemma3=followed(3)),
    "do_convert_rgb": inert(False),
    "default_to_square": inert(True),
    "do_center_crop": inert(True),
    "crop_size": inert(SQUARE),
    "do_pad": by_family(inert(True), smolvlm=inert(False)),
    "pad_size": inert(SQUARE),
    "disable_grouping": inert(True),
    **dict.fromkeys(["patch_size", "temporal_patch_size", "merge_size"], refused(4)),
    "auto_map": refused({"AutoImageProcessor": CODE}, for_all=True),
}
COLOURS = [0.3, 0.6, 0.2]
PAN_AND_SCAN = {
    "do_pan_and_scan": True,
    "pan_and_scan_min_crop_size": 16,
    "pan_and_scan_max_num_crops": 2,
    "pan_and_scan_min_ratio_to_activate": 1.1,
}
IMAGE = {
    **PIXELS,
    "image_processor_type": refused("CLIPImageProcessor", for_all=True),
    **{
        key: by_family(followed(COLOURS), qwen3_vl=refused(COLOURS), glm4v=refused(COLOURS))
        for key in ("image_mean", "image_std")  # A clip's must be the same.
    },
    "size": by_family(
        followed({"shortest_edge": 1024, "longest_edge": 7000}),
        gemma3=refused({"shortest_edge": 112}),
        smolvlm=followed({"longest_edge": 60}),
    ),
    "min_pixels": followed(30_000),
    "max_pixels": by_family(followed(5000), glm4v=Trial(Outcome.INERT, 5000, for_all=True)),
    "image_seq_length": inert(9),
    # Gemma3Processor lays its own defaults over these.
    **{key: inert(value) for key, value in PAN_AND_SCAN.items()},
    "do_image_splitting": followed(False),
    "max_image_size": refused({"longest_edge": 68}),
}
VIDEO = {
    **PIXELS,
    "video_processor_type": refused("Qwen2VLVideoProcessor", for_all=True),
    **dict.fromkeys(["image_mean", "image_std"], refused(COLOURS)),
    "size": followed({"shortest_edge": 1024, "longest_edge": 12_000}),
    "max_pixels": Trial(Outcome.INERT, 5000, for_all=True),
    "max_image_size": inert({"longest_edge": 64}),
    "do_sample_frames": followed(False),
    "fps": followed(between(3, 4)),
    "num_frames": by_family(followed(2), glm4v=refused(2)),
    "min_frames": followed(10),
    "max_frames": followed(2),
    "max_duration": followed(1),
    "cap_pixels_per_frame": refused(True),
    "max_video_tokens": inert(1),
}
PROCESSOR = {
    "processor_class": refused("LlavaProcessor"),
    "auto_map": refused({"AutoProcessor": CODE}),
    **dict.fromkeys(["image_seq_length", "image_seq_len"], refused(9)),
}
TOKENIZER = {
    **each(
        "image_token video_token vision_start_token vision_end_token boi_token eoi_token",
        refused("<|other|>"),
    ),
    "split_special_tokens": refused(True, for_all=True),
    "add_prefix_space": by_family(refused(True, for_all=True), gemma3=inert(True)),
    **{
        key: Trial(Outcome.INERT, value, for_all=True)
        for key, value in [("add_bos_token", True), ("add_eos_token", True)]
    },
    # A processor's options there take the place of those in its own file.
    "resample": by_family(followed(2, for_all=True), gemma3=followed(3, for_all=True)),
    "image_mean": refused(COLOURS, for_all=True),
    "do_pan_and_scan": by_family(ELSEWHERE, gemma3=refused(True, for_all=True)),
}
TRIALS = {
    "top": TOP,
    "text": TEXT,
    "rope": ROPE,
    "vision": VISION,
    "image": IMAGE,
    "video": VIDEO,
    "processor": PROCESSOR,
    "tokenizer": TOKENIZER,
}

# Gemma 4's own keys, and those that it treats as no other family does.
GEMMA4 = {
    "top": {
        **each("boa_token_id eoa_token_index boi_token_id", inert(7)),
        "audio_token_id": ELSEWHERE,  # It marks where audio goes, and audio is refused.
    },
    "text": {
        **each("global_head_dim num_global_key_value_heads", DOUBLED),
        **each("attention_k_eq_v enable_moe_block", FLIPPED),
        "hidden_size_per_layer_input": Trial(Outcome.RESHAPES, 8),
        **each("vocab_size_per_layer_input max_position_embeddings", inert(4096)),
        "num_kv_shared_layers": followed(2),
        "use_double_wide_mlp": Trial(Outcome.RESHAPES, True, {"text.num_kv_shared_layers": 2}),
        "top_k_experts": followed(1),
        "sliding_window": followed(5),
        "layer_types": Trial(Outcome.RESHAPES, lambda types, _: types[::-1]),
        "final_logit_softcapping": followed(2.0),
        "use_bidirectional_attention": followed(None),
        "rope_theta": refused(100.0),
        "original_max_position_embeddings": refused(64),
    },
    "vision": {
        **each("head_dim num_attention_heads pooling_kernel_size position_embedding_size", DOUBLED),
        **each("standardize use_clipped_linears", FLIPPED),
        "num_key_value_heads": Trial(Outcome.RESHAPES, 1),
        "hidden_activation": refused("silu"),
        "attention_bias": inert(True),
        "max_position_embeddings": inert(64),
        "rope_theta": followed(between(10, 50), {"vision.rope_parameters": None}),
    },
}


def trial_for(family, part, key):
    entry = TRIALS[part][key]
    if isinstance(entry, Trial):
        return entry
    return entry[max((name for name in entry if family.startswith(name)), key=len)]


def add_exceptions(family, **parts):
    """A family's own keys, and those that it treats as the tables above do not say."""
    for part, trials in parts.items():
        for key, trial in trials.items():
            usual = TRIALS[part].get(key, ELSEWHERE)
            others = usual if isinstance(usual, dict) else by_family(usual)
            TRIALS[part][key] = {**others, family: trial}


add_exceptions("gemma4", **GEMMA4)
add_exceptions(
    "qwen2",
    text={
        "sliding_window": followed(5, WINDOWS),
        "layer_types": followed(["sliding_attention"] * 2, WINDOWS),
        "original_max_position_embeddings": refused(64, YARN),
    },
    rope={"mrope_section": followed([14, 1, 1]), "mrope_interleaved": refused(True, for_all=True)},
    vision={
        **each("embed_dim mlp_ratio", DOUBLED),
        "hidden_act": followed("gelu"),
        "window_size": followed(84),
        "fullatt_block_indexes": followed([0]),
        "tokens_per_second": ELSEWHERE,  # See test_qwen2_video.py.
    },
)
add_exceptions(
    "glm_ocr",
    top={"video_token_id": inert(7)},
    vision={
        **each("num_heads num_attention_heads", Trial(Outcome.RESHAPES, 4)),  # Of its head norms.
        "hidden_act": followed("gelu"),
        "image_size": inert(672),
    },
)
add_exceptions(
    "internvl",
    top={
        "downsample_ratio": Trial(Outcome.RESHAPES, 0.25, {"processor.image_seq_length": 1}),
        "image_seq_length": inert(9),
        "projector_hidden_act": followed("silu"),
        "vision_feature_layer": refused(-2),
        "vision_feature_select_strategy": refused("full"),
    },
    vision={
        **each("hidden_dropout_prob projection_dropout layer_scale_init_value", inert(0.5)),
        **each("use_absolute_position_embeddings use_mean_pooling", refused(False)),
        **each("image_size patch_size", refused([14, 7])),
        "use_mask_token": ELSEWHERE,  # Its tensor is skipped.
        "use_qk_norm": FLIPPED,
        "norm_type": Trial(Outcome.RESHAPES, "rms_norm"),
    },
    image={
        **each("image_mean image_std", refused(COLOURS)),
        "size": refused(SQUARE),
        "crop_to_patches": inert(True),
        "min_patches": followed(11),
        "max_patches": followed(1),
    },
    tokenizer=each("context_image_token start_image_token end_image_token", refused("<|other|>")),
)
