"""Each default in generation_config.json is followed, refused by name, or changes no reply."""

import json

from tests.models.setting_keys import generation_keys
from tests.models.setting_trials import each

# These become the defaults of the request fields of the same name, or of the one given.
FOLLOWED = {
    "temperature": 0.2,
    "top_p": 0.3,
    "top_k": 2,
    "min_p": 0.5,
    "repetition_penalty": 0.3,
    "presence_penalty": -2,
    "frequency_penalty": -2,
    "max_new_tokens": 5,
    "do_sample": False,
}
AS_FIELDS = {"max_new_tokens": {"max_tokens": 5}, "do_sample": {"temperature": 0}}
REFUSED = {
    **dict.fromkeys(["bad_words_ids", "force_words_ids"], [[5]]),
    **dict.fromkeys(["suppress_tokens", "begin_suppress_tokens", "constraints"], [5]),
    **each(
        "encoder_no_repeat_ngram_size no_repeat_ngram_size forced_bos_token_id forced_eos_token_id "
        "min_length min_new_tokens num_beams num_return_sequences guidance_scale max_time",
        2,
    ),
    **each(
        "encoder_repetition_penalty epsilon_cutoff eta_cutoff penalty_alpha top_h typical_p",
        0.5,
    ),
    "dola_layers": "high",
    "exponential_decay_length_penalty": [2, 1.5],
    "sequence_bias": [[[5], 1.0]],
    "skip_special_tokens": False,
    "stop_strings": ["a"],
    "token_healing": True,
    "watermarking_config": {"bias": 2.0},
}
WITHOUT_EFFECT = {
    # Of beam search, which is refused.
    *each("early_stopping length_penalty diversity_penalty num_beam_groups low_memory", None),
    # How transformers computes a reply, and what else it returns.
    *each(
        "use_cache cache_implementation cache_config max_cache_len compile_config disable_compile "
        "continuous_batching_config prefill_chunk_size renormalize_logits remove_invalid_values "
        "output_attentions output_hidden_states output_scores output_logits "
        "return_dict_in_generate transformers_version",
        None,
    ),
    # Speculative decoding, which keeps the distribution.
    *each(
        "use_mtp is_assistant num_assistant_tokens num_assistant_tokens_schedule speculation_type "
        "assistant_confidence_threshold prompt_lookup_num_tokens max_matching_ngram_size "
        "assistant_early_exit assistant_lookbehind target_lookbehind assistant_ensemble_weight",
        None,
    ),
    # For padded batches, and for calls without a prompt.
    *each("pad_token_id bos_token_id decoder_start_token_id", None),
    "max_length",  # The context bounds a reply instead, as in vLLM.
}


def reply(server, **fields):
    request = {"messages": [{"role": "user", "content": "Hi"}], "seed": 1, "return_token_ids": True}
    return server.post("/v1/chat/completions", request | fields).json()["choices"][0]["token_ids"]


def test_every_key_of_transformers_is_classified():
    assert not generation_keys() - {*FOLLOWED, *REFUSED, *WITHOUT_EFFECT, "eos_token_id"}


def test_defaults_are_those_of_the_requests_fields(serve, checkpoint, edited):
    short = ["--max-model-len", 64]
    with serve(checkpoint("llama"), *short) as plain:
        usual = reply(plain)
        for key, value in FOLLOWED.items():
            with serve(edited("llama", {f"generation.{key}": value}), *short) as server:
                assert reply(server) == reply(plain, **AS_FIELDS.get(key, {key: value})) != usual
        with serve(edited("llama", {"generation.eos_token_id": usual[2]}), *short) as server:
            assert reply(server) == usual[:3]

        warm = ["--override-generation-config", '{"temperature": 1}']
        with serve(edited("llama", {"generation.do_sample": False}), *short, *warm) as server:
            assert reply(server) == usual


def test_a_default_that_is_not_built_is_refused(edited, refusal):
    for key, value in REFUSED.items():
        log = refusal(edited("llama", {f"generation.{key}": value}))
        assert f"generation_config.json: {key} is" in log


def test_a_refused_default_can_be_left_out(edited, serve):
    neutral = {"generation.num_beams": 1, "generation.suppress_tokens": []}
    folder = edited("llama", {**neutral, "generation.typical_p": 0.5})
    for flags in [
        ["--override-generation-config", json.dumps({"typical_p": None})],
        ["--generation-config", "vllm"],
    ]:
        with serve(folder, *flags) as server:
            assert reply(server, max_tokens=1)
