"""--data-parallel-size: several engines behind one port."""

import collections
import contextlib
import json
import os
import re

import pytest

from tests.server.api.helpers import CHAT, data_url, error_of, png, showing
from tests.support.traffic import COMPLETIONS, SHORT, open_stream, read_samples, wait_for
from tools.server import StartError

ENVIRONMENT = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_LOG_STATS_INTERVAL": "0.05"}
# A context so long that no test outlasts one UNENDING request.
LONG = ["--hf-overrides.text_config.max_position_embeddings", 65536]
UNENDING = {**SHORT, "max_tokens": 65000}
PICTURE = {"messages": showing(data_url(png(1, (256, 256)))), "max_tokens": 4, "ignore_eos": True}


@pytest.fixture(scope="module")
def start(serve, checkpoint):
    common = [checkpoint("qwen3_vl"), "--dtype", "float32", "--max-num-seqs", 8, *LONG]
    return lambda *flags: serve(*common, *flags, env=ENVIRONMENT)


@pytest.fixture(scope="module")
def shared(start):
    with start("-dp", 2) as server:
        yield server


def on(rank):
    return {"X-data-parallel-rank": str(rank)}


def ask_replica(server, rank, request, path=COMPLETIONS):
    """With a rank of None, the server chooses."""
    reply = server.http.post(path, json=request, headers={} if rank is None else on(rank))
    assert reply.status_code == 200, reply.text
    return reply.json()


def by_replica(server, *names):
    """Each replica's sum of these series, over all their labels, at one moment."""
    totals = {}
    for sample in read_samples(server):
        if sample.name.removeprefix("vllm:") in names:
            rank = int(sample.labels["engine"])
            totals[rank] = totals.get(rank, 0) + sample.value
    return [totals[rank] for rank in range(len(totals))]


def reset(server):
    return server.http.post("/reset_prefix_cache").json()["success"]


def open_requests(server):
    """From one reading, since a request that starts between two would be in neither."""
    return by_replica(server, "num_requests_running", "num_requests_waiting")


@pytest.fixture
def pair(shared):
    """Idle, with empty caches."""
    wait_for(lambda: open_requests(shared) == [0, 0] and reset(shared))
    return shared


def place(server, request, path=COMPLETIONS):
    """How many choices each replica ran, and the prompt's cached tokens."""
    before = by_replica(server, "request_success_total")
    usage = ask_replica(server, None, request, path)["usage"]
    after = by_replica(server, "request_success_total")
    choices = [new - old for old, new in zip(before, after, strict=True)]
    return choices, usage["prompt_tokens_details"]["cached_tokens"]


def only(rank, choices=1):
    return [choices * (each == rank) for each in range(2)]


@pytest.mark.parametrize("flags", [[], ["-tp", 2]], ids=["alone", "with ranks"])
def test_replicas_answer_as_one_engine_does_and_draw_different_seeds(start, flags):
    request = {**PICTURE, "max_tokens": 12, "logprobs": True, "return_token_ids": True}

    def answers(server, ranks):
        choices = [ask_replica(server, rank, request, CHAT)["choices"][0] for rank in ranks]
        logprobs = [each["logprob"] for choice in choices for each in choice["logprobs"]["content"]]
        return [tuple(choice["token_ids"]) for choice in choices], logprobs

    with start() as one, start("-dp", 2, *flags) as two:
        expected_tokens, expected_logprobs = answers(one, [0, 0, 0, 0])
        tokens, logprobs = answers(two, [0, 1, 1, 0])
    assert tokens == expected_tokens
    assert logprobs == pytest.approx(expected_logprobs, abs=1e-3)
    assert len(set(tokens)) == 4


def test_a_request_follows_its_picture_and_its_salt(pair):
    for change in ({"messages": showing(data_url(png(2, (256, 256))))}, {"cache_salt": "other"}):
        other = PICTURE | change
        wait_for(lambda: reset(pair))
        ask_replica(pair, 1, PICTURE, CHAT)
        ask_replica(pair, 0, other, CHAT)
        for rank, request in [(0, other), (0, other), (1, PICTURE), (1, PICTURE), (0, other)]:
            choices, cached = place(pair, request, CHAT)
            assert choices == only(rank)
            assert cached >= 64


def test_a_prompts_choices_stay_together_and_prompts_spread(pair):
    assert sorted(place(pair, {**SHORT, "n": 7})[0]) == [0, 7]
    assert place(pair, {**SHORT, "prompt": [[5, 6], [7, 8]], "n": 3})[0] == [3, 3]


def test_a_hot_prefix_spreads_and_leaving_cancels_on_every_replica(pair):
    before = by_replica(pair, "request_success_total")
    hot = {**UNENDING, "prompt": [100 + i % 50 for i in range(500)]}
    with contextlib.ExitStack() as stack:
        streams = []
        for _ in range(10):
            streams.append(stack.enter_context(open_stream(pair, hot)))
            next(streams[-1])  # A prompt that is not yet computed would sway the next one's route.
        assert open_requests(pair) == [5, 5]
    ended = [count + 5 for count in before]
    wait_for(lambda: by_replica(pair, "request_success_total") == ended)
    assert open_requests(pair) == [0, 0]


def test_a_stop_string_ends_its_own_sequence(pair):
    # Token 64 is "a".
    for rank in (0, 1):
        reply = ask_replica(pair, rank, {**UNENDING, "logit_bias": {64: 100}, "stop": "aaa"})
        assert reply["choices"][0]["finish_reason"] == "stop"
    wait_for(lambda: open_requests(pair) == [0, 0])


def test_every_replica_follows_a_grammar(pair):
    request = {"prompt": "Well?", "structured_outputs": {"choice": ["yes"]}}
    for rank in (0, 1):
        assert ask_replica(pair, rank, request)["choices"][0]["text"] == "yes"


def test_a_reset_empties_every_cache_and_fails_while_one_is_in_use(pair):
    def cached(rank):
        return ask_replica(pair, rank, SHORT)["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(0), cached(1)] == [0, 0]
    assert cached(0) and cached(1)
    wait_for(lambda: reset(pair))
    assert [cached(0), cached(1)] == [0, 0]
    for rank in (0, 1):
        request = {**UNENDING, "stream": True}
        with pair.http.stream("POST", COMPLETIONS, json=request, headers=on(rank)):
            wait_for(lambda rank=rank: by_replica(pair, "num_requests_running") == only(rank))
            assert not reset(pair)


@pytest.mark.parametrize(
    ("rank", "complaint"),
    [
        (2, "must be from 0 to 1, as --data-parallel-size is 2, not 2"),
        (-1, "not -1"),
        ("1x", 'must be the number of a replica, such as 0, not "1x"'),
        (2**40, "must be the number of a replica"),
    ],
)
def test_a_rank_that_does_not_exist_is_refused(shared, rank, complaint):
    reply = shared.http.post(COMPLETIONS, json=SHORT, headers=on(rank))
    assert complaint in error_of(reply)["message"]


def test_each_replica_has_every_series_and_a_log_line(pair):
    generated = by_replica(pair, "generation_tokens_total")
    logged = len(pair.log())
    ask_replica(pair, 1, SHORT)
    assert by_replica(pair, "generation_tokens_total") == [generated[0], generated[1] + 5]
    wait_for(lambda: "info: Engine 001: Avg prompt throughput" in pair.log()[logged:])

    names = collections.defaultdict(list)
    for sample in read_samples(pair):
        names[sample.labels.get("engine")].append(sample.name)
    assert names.keys() == {"0", "1", None}
    assert names["0"] == names["1"]
    assert set(names[None]) == {
        "vllm:admission_rejections_total",
        "vllm:tool_call_parser_invocations_total",
        *(f"vllm:request_render_duration_seconds_{part}" for part in ("bucket", "count", "sum")),
    }
    families = re.findall(r"# TYPE (\S+)", pair.http.get("/metrics").text)
    assert len(families) == len(set(families))


def test_replicas_on_the_cpu_divide_the_threads_and_the_cache(start):
    def resources(*flags):
        with start("--cpu-threads", 8, *flags) as server:
            caches = [each for each in read_samples(server) if "cache_config" in each.name]
            threads = len(os.listdir(f"/proc/{server.process.pid}/task"))
            return threads, sum(int(each.labels["num_gpu_blocks"]) for each in caches)

    (threads, pages), (threads_of_two, pages_of_two) = resources(), resources("-dp", 2)
    assert threads_of_two < threads + 6
    assert pages_of_two < 1.5 * pages


@pytest.mark.parametrize(
    "flags", [["--data-parallel-size-local", 1], ["-dpn", 1], ["--data-parallel-external-lb"]]
)
def test_flags_for_several_machines_are_refused_by_name(start, flags):
    with (
        pytest.raises(StartError, match="is not built yet; use --data-parallel-size alone"),
        start("-dp", 2, *flags),
    ):
        pass


def test_queue_limits_the_one_log_line_and_shutdown_cover_all_replicas(start):
    flags = ["-dp", 2, "--max-num-queued-reqs", 2, "--aggregate-engine-logging"]
    with start(*flags) as server, contextlib.ExitStack() as stack:
        streams = [stack.enter_context(open_stream(server, UNENDING)) for _ in range(2)]
        assert open_requests(server) == [1, 1]
        assert "the queue is full" in error_of(server.post(COMPLETIONS, SHORT), 503)["message"]
        samples = read_samples(server)
        assert sum(each.value for each in samples if "admission_rejections" in each.name) == 1
        wait_for(lambda: re.search("2 Engines Aggregated: .* Running: 2 reqs", server.log()))
        assert "Engine 000" not in server.log()

        server.process.terminate()
        for lines in streams:
            *_, last, _ = filter(None, lines)
            error = json.loads(last.removeprefix("data: "))["error"]
            assert (error["code"], error["message"]) == (503, "the server is shutting down")
        assert server.process.wait(60) == 0
