"""LLM with text."""

import argparse
import dataclasses
import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers

from tests.python.helpers import (
    ENDLESS,
    GREEDY,
    ROOT,
    chat,
    first_logprobs,
    foveal,
    generate,
    same,
    total,
    wait_until,
)
from tools import keywords

LLM, SamplingParams = foveal.LLM, foveal.SamplingParams


@pytest.fixture(scope="module")
def text_model(checkpoint):
    return lambda **settings: LLM(checkpoint("llama"), device="cpu", **settings)


def test_two_ranks_answer_as_one(llm, checkpoint):
    settings = SamplingParams(temperature=0, max_tokens=12, ignore_eos=True)
    split = LLM(
        checkpoint("qwen3_vl"),
        dtype="float32",
        max_model_len=64,
        tensor_parallel_size=2,
        device="cpu",
    )
    one, two = (generate(each, "Once upon", settings).outputs[0] for each in (llm, split))
    split.shutdown()
    assert len(one.token_ids) == 12
    assert two.token_ids == one.token_ids


def test_outputs_are_the_servers(llm, serve, checkpoint):
    settings = {"seed": 5, "n": 2, "max_tokens": 6, "top_k": 20, "logprobs": 2, "ignore_eos": True}
    output = generate(llm, "Once upon", SamplingParams(**settings, prompt_logprobs=1))
    with serve(checkpoint("qwen3_vl"), "--dtype", "float32", "--max-model-len", 64) as server:
        body = {"prompt": "Once upon", "return_token_ids": True, "prompt_logprobs": 1, **settings}
        choices = server.post("/v1/completions", body).json()["choices"]

    assert (output.prompt, output.finished) == ("Once upon", True)
    assert output.prompt_token_ids == choices[0]["prompt_token_ids"]
    assert output.prompt_logprobs[0] is None
    for ours, theirs in zip(
        output.prompt_logprobs[1:], choices[0]["prompt_logprobs"][1:], strict=True
    ):
        ranks = {int(token): each["rank"] for token, each in theirs.items()}
        assert {token: each.rank for token, each in ours.items()} == ranks
    for ours, theirs in zip(output.outputs, choices, strict=True):
        for name in ("index", "text", "token_ids", "finish_reason", "stop_reason"):
            assert getattr(ours, name) == theirs[name]
        chosen = [
            place[token].logprob for token, place in zip(ours.token_ids, ours.logprobs, strict=True)
        ]
        assert chosen == pytest.approx(theirs["logprobs"]["token_logprobs"], abs=1e-4)
        assert ours.cumulative_logprob == pytest.approx(sum(chosen))


def test_many_prompts_come_back_in_order_whatever_ends_first(llm, capsys):
    lengths = list(range(40, 0, -1))
    params = [SamplingParams(max_tokens=length, ignore_eos=True) for length in lengths]
    outputs = llm.generate([f"Count to {length}" for length in lengths], params)
    assert [len(output.outputs[0].token_ids) for output in outputs] == lengths
    assert [output.prompt for output in outputs] == [f"Count to {each}" for each in lengths]
    assert "40/40" in capsys.readouterr().err
    assert llm.generate([], use_tqdm=False) == []


def test_every_form_of_a_prompt(llm):
    expected = generate(llm, "Hello there")
    ids = expected.prompt_token_ids
    for prompt in [{"prompt": "Hello there"}, {"prompt_token_ids": ids}, ids, [np.array(ids)]]:
        assert same(generate(llm, prompt), expected)
    cut = generate(llm, "Hello there", tokenization_kwargs={"truncate_prompt_tokens": 2})
    assert cut.prompt_token_ids == ids[-2:]


def test_stopping_and_timing(llm):
    second = generate(llm, "Hello").outputs[0].token_ids[1]
    output = generate(llm, "Hello", SamplingParams(temperature=0, stop_token_ids=[second]))
    (choice,) = output.outputs
    assert (choice.finish_reason, choice.stop_reason, choice.logprobs) == ("stop", second, None)
    times = output.metrics
    assert times.queued_ts <= times.scheduled_ts < times.first_token_ts <= times.last_token_ts
    assert times.num_generation_tokens == len(choice.token_ids)
    silent = generate(llm, "Hello", dataclasses.replace(GREEDY, detokenize=False)).outputs[0]
    assert (silent.text, silent.token_ids[1]) == ("", second)


def test_structured_output(llm):
    constraint = foveal.StructuredOutputsParams(choice=["north", "south"])
    output = chat(llm, "Which way?", SamplingParams(structured_outputs=constraint))
    assert output.outputs[0].text in constraint.choice
    with pytest.raises(ValueError, match="exactly one"):
        foveal.StructuredOutputsParams(regex="a", choice=["a"])


def test_a_request_that_fails_while_it_runs_spares_the_rest(llm):
    (letter,) = llm.get_tokenizer().encode("a")
    constraint = foveal.StructuredOutputsParams(choice=["ab"])
    stuck = SamplingParams(structured_outputs=constraint, allowed_token_ids=[letter])
    with pytest.warns(RuntimeWarning, match="failed"):
        outputs = llm.generate(["One", "Two"], [stuck, GREEDY], use_tqdm=False)
    assert [output.outputs[0].finish_reason for output in outputs] == ["error", "length"]


def test_chat_leaves_reasoning_in_the_text(checkpoint):
    config = {"enable_in_reasoning": True}
    llm = LLM(
        checkpoint("qwen3"),
        device="cpu",
        reasoning_parser="qwen3",
        structured_outputs_config=config,
    )
    said = "<think>a</think>b"
    params = SamplingParams(max_tokens=40, structured_outputs={"choice": [said]})
    assert chat(llm, "Hi", params).outputs[0].text == said
    # Stop strings are about the answer all the same.
    params = SamplingParams(max_tokens=40, stop=["a"], structured_outputs={"choice": [said + "a"]})
    assert chat(llm, "Hi", params).outputs[0].text == said


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("", {}, "prompt"),
        (None, {}, "not a NoneType"),
        ("a", {"stop_token_ids": [1] * 5000}, "VLLM_MAX_STOP_TOKEN_IDS"),
        ({"prompt": ["a", "b"]}, {}, "a string"),
        ({"prompt_token_ids": []}, {}, "prompt_token_ids"),
        ({"prompt_token_ids": [1 << 30]}, {}, "vocabulary"),
        ({"prompt_token_ids": [1] * 70_000}, {}, "raise max_model_len"),
        ({"prompt": "a", "prompt_embeds": [1]}, {}, "prompt_embeds"),
        ("a", {"top_p": 2}, "top_p"),
        ("a", {"temperature": math.nan}, "float"),
        ("a", {"n": "two"}, "n: must be an integer"),
        ("a", {"stop": [object()]}, "plain data"),
        ("a", {"extra_args": {"a": 1}}, "extra_args"),
        ("a", {"structured_outputs": {"regex": "("}}, "structured_outputs"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_prompt_cancels_its_call_and_leaves_the_model_usable(prompt, settings, message, llm):
    expected = generate(llm, "Hello")
    params = SamplingParams()
    vars(params).update(settings)  # Values that are set later are checked by the call.
    with pytest.raises(ValueError, match=rf"^prompts\[1\]: .*({message})"):
        llm.generate(["Go on", prompt], [ENDLESS, params], use_tqdm=False)
    assert same(generate(llm, "Hello"), expected)
    wait_until(lambda: total(llm, "num_requests_running") == 0)


def test_a_call_that_raises_hands_over_what_had_finished(llm):
    expected = generate(llm, "Hello")

    class Interrupting:
        """A progress bar on which Ctrl-C lands as the first output is counted."""

        def __init__(self, **_):
            self.close = lambda: None

        def update(self, _):
            raise KeyboardInterrupt

    def enqueued(*arguments, use_tqdm):
        llm.enqueue(*arguments)
        llm.wait_for_completion(use_tqdm=use_tqdm)

    for call in (llm.generate, enqueued):
        with pytest.raises(KeyboardInterrupt) as raised:
            call(["Go on", "Hello"], [ENDLESS, GREEDY], use_tqdm=Interrupting)
        endless, done = raised.value.outputs
        assert endless is None and same(done, expected)

    class Late(dict):
        """A bad prompt that is read only once the one before it has finished."""

        def items(self):
            generate(llm, "Hello")
            generate(llm, "Hello")
            raise ValueError("bad")

    with pytest.raises(ValueError, match=r"^prompts\[1\]: bad") as raised:
        llm.generate(["Hello", Late(prompt="a"), "Never sent"], GREEDY, use_tqdm=False)
    done, *rest = raised.value.outputs
    assert same(done, expected) and rest == [None, None]


def test_what_is_not_built_is_refused_by_name(llm):
    with pytest.raises(NotImplementedError, match="beam_search"):
        llm.beam_search(["a"])
    with pytest.raises(ValueError, match="lora_request"):
        generate(llm, "a", lora_request=object())
    with pytest.raises(ValueError, match="2 entries for 1"):
        generate(llm, "a", [GREEDY, GREEDY])


def test_a_bad_enqueue_spares_what_was_enqueued_before(llm):
    first = llm.enqueue(["One", "Two"], GREEDY)
    with pytest.raises(ValueError):
        llm.enqueue("")
    second = llm.enqueue_chat([{"role": "user", "content": "Three"}], GREEDY)
    outputs = llm.wait_for_completion(use_tqdm=False)
    assert [output.request_id for output in outputs] == first + second
    assert same(outputs[1], generate(llm, "Two")) and same(outputs[2], chat(llm, "Three"))
    assert llm.wait_for_completion(use_tqdm=False) == []


def test_threads_share_a_model(llm):
    prompts = [f"Thread {i}" for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda prompt: generate(llm, prompt), prompts))
    assert all(map(same, outputs, llm.generate(prompts, GREEDY, use_tqdm=False)))
    assert first_logprobs(outputs[0]) != first_logprobs(outputs[1])


def test_a_template_for_one_call(llm, tmp_path):
    template = "{{ messages[0].content }}|{{ mood }}|{{ tools[0].function.name }}"
    options = {"chat_template_kwargs": {"mood": "calm"}, "tools": [{"function": {"name": "f"}}]}
    assert chat(llm, "Hi", chat_template=template, **options).prompt == "Hi|calm|f"
    file = tmp_path / "template.jinja"
    file.write_text(template, encoding="utf-8-sig")
    as_parts = chat(llm, "Hi", chat_template=file, chat_template_content_format="openai", **options)
    assert as_parts.prompt == "[{'type': 'text', 'text': 'Hi'}]|calm|f"
    with pytest.raises(ValueError, match="chat_template"):
        chat(llm, "Hi", chat_template="{% if %}")
    assert "<|im_start|>user" in chat(llm, "Hi").prompt


def test_the_tokenizer_agrees_with_transformers(llm):
    ours = llm.get_tokenizer()
    theirs = transformers.AutoTokenizer.from_pretrained(ours.name_or_path)
    text = "Naïve <|im_start|> 東京"
    ids = theirs.encode(text)
    assert ours.encode(text) == ours(text).input_ids == ids
    assert ours.convert_ids_to_tokens(ids) == ours.tokenize(text) == theirs.tokenize(text)
    assert ours.decode(np.array(ids), True) == theirs.decode(ids, skip_special_tokens=True)
    assert (ours.get_vocab(), ours.eos_token_id) == (theirs.get_vocab(), theirs.eos_token_id)
    messages = [{"role": "user", "content": "Hi"}]
    rendered = ours.apply_chat_template(messages, add_generation_prompt=True)
    assert rendered == chat(llm, "Hi").prompt_token_ids


def test_metrics_and_the_prefix_cache(llm):
    prompt = "A prompt that is long enough to be worth keeping"
    before = total(llm, "generation_tokens")
    generate(llm, prompt)
    assert generate(llm, prompt).num_cached_tokens > 8
    wait_until(llm.reset_prefix_cache)
    assert generate(llm, prompt).num_cached_tokens == 0
    assert total(llm, "generation_tokens") == before + 3 * GREEDY.max_tokens
    (latency,) = [each for each in llm.get_metrics() if "e2e_request_latency" in each.name]
    assert latency.count == latency.buckets["+Inf"] >= 3 and latency.sum > 0


def test_the_models_defaults_apply_only_without_params(text_model):
    config = {"temperature": 0.6, "max_new_tokens": 3}
    llm = text_model(override_generation_config=config, max_model_len=24)
    assert llm.get_default_sampling_params().temperature == 0.6
    assert len(generate(llm, [5, 6], None).outputs[0].token_ids) == 3
    for limit, length in [(16, 16), (100, 22), (None, 22)]:
        params = SamplingParams(max_tokens=limit, ignore_eos=True)
        assert len(generate(llm, [5, 6], params).outputs[0].token_ids) == length
    cut = generate(llm, [5] * 30, ENDLESS, tokenization_kwargs={"truncate_prompt_tokens": -1})
    assert len(cut.prompt_token_ids) == 23


def test_the_models_seed_repeats_a_whole_batch(text_model):
    def run(seed):
        outputs = text_model(seed=seed).generate(["Hello"] * 30, SamplingParams(), use_tqdm=False)
        return [tuple(output.outputs[0].token_ids) for output in outputs]

    assert run(1) == run(1) != run(2)
    assert len(set(run(1))) > 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_model_length": 5}, "did you mean max_model_len"),
        ({"max_num_seqs": 0}, "max_num_seqs"),
        ({"port": 1}, "server alone"),
        ({"enable_lora": True}, "enable_lora"),
        ({"hf_overrides": lambda config: config}, "plain data"),
    ],
)
def test_a_bad_keyword(settings, message, text_model):
    with pytest.raises(ValueError, match=message):
        text_model(**settings)


def test_engine_args_from_a_command_line(checkpoint):
    parser = foveal.EngineArgs.add_cli_args(argparse.ArgumentParser())
    words = f"--model {checkpoint('llama')} --device cpu --max-model-len 9 --enforce-eager"
    args = foveal.EngineArgs.from_cli_args(parser.parse_args(words.split()))
    for llm in (LLM.from_engine_args(args), LLM(**dataclasses.asdict(args))):
        assert len(generate(llm, [5], ENDLESS).outputs[0].token_ids) == 8
        llm.shutdown()
        with pytest.raises(RuntimeError, match="shut down"):
            generate(llm, "a")


def test_the_types_and_the_version_are_current():
    table = foveal._library.Session().call("keywords")
    assert keywords.TARGET.read_text() == keywords.render(table), "run `make keywords`"
    version = re.search(r"foveal VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert foveal.__version__ == version


def test_bans_and_listed_logprobs_take_effect(llm):
    def choice(**settings):
        params = foveal.SamplingParams(temperature=0, max_tokens=3, **settings)
        return llm.generate("Hi", params, use_tqdm=False)[0].outputs[0]

    (q,) = llm.get_tokenizer().encode("q", add_special_tokens=False)
    push = {"logit_bias": {q: 100}}
    assert choice(**push).token_ids == [q] * 3
    assert q not in choice(**push, bad_words=["q"]).token_ids
    assert choice(**push, extra_args={"no_repeat_ngram_size": 2}).token_ids.count(q) == 2
    listed = choice(**push, logprob_token_ids=[5]).logprobs[0]
    assert list(listed) == [q, 5] and listed[q].rank and listed[5].rank is None
