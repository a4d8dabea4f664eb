"""A prediction in Python, and the metrics of drafts."""

from tests.python.helpers import foveal


def test_a_prediction_is_drafted_from_and_counted(checkpoint):
    config = {"method": "ngram", "num_speculative_tokens_per_batch_size": [[1, 1, 4]]}
    llm = foveal.LLM(checkpoint("llama"), speculative_config=config)

    def generate(**fields):
        params = foveal.SamplingParams(seed=1, max_tokens=11, ignore_eos=True, **fields)
        return llm.generate("Once", params, use_tqdm=False)[0]

    try:
        plain = generate()
        tokens = plain.outputs[0].token_ids
        drafted = generate(prediction=[*tokens, 5, 6])
        metrics = {metric.name: metric for metric in llm.get_metrics()}
    finally:
        llm.shutdown()
    assert plain.accepted_prediction_tokens is None
    assert drafted.outputs[0].token_ids == tokens
    assert (drafted.accepted_prediction_tokens, drafted.rejected_prediction_tokens) == (11, 2)
    assert metrics["vllm:spec_decode_num_accepted_tokens_per_pos"].values[:5] == [2, 2, 2, 2, 0]
