import asyncio
import dataclasses
import importlib

import pytest

from tests.python.helpers import ENDLESS, LONG, foveal, showing
from tools.pictures import picture

Kind = importlib.import_module("foveal.sampling_params").RequestOutputKind


@pytest.fixture(scope="module")
def load(checkpoint):
    """One sequence at a time, so that abandoned work would block the rest."""
    args = foveal.AsyncEngineArgs(checkpoint("qwen3_vl"), max_num_seqs=1, **LONG)
    return lambda: foveal.AsyncLLM.from_engine_args(args)


@pytest.fixture(scope="module")
def engine(load):
    return load()


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 30))


async def collect(engine, prompt, params):
    return [output async for output in engine.generate(prompt, params, "id")]


def test_each_kind_of_output_tells_the_same(engine):
    params = foveal.SamplingParams(n=2, seed=1, max_tokens=40, ignore_eos=True, logprobs=0)
    prompt = showing(picture(64, 64, 1))
    growing, deltas, (final,) = (
        run(collect(engine, prompt, dataclasses.replace(params, output_kind=kind))) for kind in Kind
    )
    for outputs in (growing, deltas):
        assert [each.finished for each in outputs] == [False] * (len(outputs) - 1) + [True]
    for whole in final.outputs:
        assert len(whole.token_ids) == len(whole.logprobs) == 40
        assert growing[-1].outputs[whole.index].text == whole.text
        pieces = [each for delta in deltas for each in delta.outputs if each.index == whole.index]
        assert "".join(piece.text for piece in pieces) == whole.text
        assert [token for piece in pieces for token in piece.token_ids] == whole.token_ids
        assert [piece.finish_reason for piece in pieces if piece.finished()] == ["length"]


def test_abort_and_closing_both_free_the_engine(engine):
    async def main():
        stream = engine.generate("Go on", ENDLESS, "first")
        first = await anext(stream)
        length = len(first.outputs[0].token_ids)
        await engine.abort("first")
        *_, last = [output async for output in stream]
        assert (last.finished, last.outputs[0].finish_reason) == (True, "abort")
        assert not first.finished and len(first.outputs[0].token_ids) == length

        stream = engine.generate("Go on", ENDLESS, "second")
        await anext(stream)
        await stream.aclose()
        with pytest.raises(ValueError, match="prompt"):
            await collect(engine, "", ENDLESS)
        assert (await collect(engine, "Hello", foveal.SamplingParams()))[-1].finished
        assert engine.get_num_unfinished_requests() == 0

    run(main())


def test_shutdown_ends_open_requests(load):
    async def main(engine):
        stream = engine.generate("Go on", ENDLESS, "open")
        await anext(stream)
        await engine.check_health()
        engine.shutdown()
        with pytest.raises(RuntimeError, match="shut down"):
            async for _ in stream:
                pass
        assert engine.errored

    run(main(load()))


def test_a_request_may_name_its_replica(checkpoint):
    args = foveal.AsyncEngineArgs(checkpoint("qwen3_vl"), data_parallel_size=2, **LONG)
    replicas = foveal.AsyncLLM.from_engine_args(args)
    params = foveal.SamplingParams(max_tokens=1)

    async def is_cached(rank):
        outputs = replicas.generate(list(range(100, 180)), params, "id", data_parallel_rank=rank)
        return [output async for output in outputs][-1].num_cached_tokens > 0

    assert [run(is_cached(rank)) for rank in (1, None, 0, 0)] == [False, True, False, True]
    with pytest.raises(ValueError, match="data_parallel_rank: must be from 0 to 1"):
        run(is_cached(2))
    replicas.shutdown()
