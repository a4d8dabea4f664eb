"""`foveal bench serve`, against a mock with a known script and against foveal itself."""

import base64
import io
import json
import subprocess
import threading
import time

import pytest
from PIL import Image
from tokenizers import Tokenizer

from tests.net.mock_server import MockServer, clean_environment
from tools.families import recipes

CHAT = ["--backend", "openai-chat"]
PAUSE = 0.03


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return recipes()["qwen3_vl"].write_without_weights(tmp_path_factory.mktemp("model"))


def stream(request, *events, pause=0):
    request.reply(headers={"Content-Length": None})
    for event in events:
        time.sleep(pause)
        data = event if isinstance(event, str) else json.dumps(event)
        request.wfile.write(f"data: {data}\r\n\r\n".encode())


def chunk(text):
    return {"choices": [{"text": text, "delta": {"content": text}}]}


def answer(request, pause=0):
    usage = {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 5}}
    stream(request, chunk("a"), chunk("b"), chunk("c"), usage, "[DONE]", pause=pause)


@pytest.fixture
def bench(bin_folder, tmp_path):
    """Gives the finished process, with its saved figures as `result`."""

    def run(url, *flags, **variables):
        saved = tmp_path / "result.json"
        command = [bin_folder / "foveal", "bench", "serve", "--base-url", url, "--save-result"]
        command += ["--save-detailed", "--result-filename", saved, *flags]
        environment = clean_environment(HF_HUB_OFFLINE=1, **variables)
        done = subprocess.run(
            [str(word) for word in command], capture_output=True, text=True, env=environment
        )
        done.result = json.loads(saved.read_text().split("\n")[-1]) if saved.exists() else None
        return done

    return run


@pytest.fixture
def mocked(bench, model):
    """The same against a mock, with the `requests` that it got and their `bodies` in order."""

    def run(*flags, script=answer, **variables):
        with MockServer(script) as server:
            done = bench(server.url, "--model", model, *flags, **variables)
        done.requests = sorted(server.requests, key=lambda each: each.headers["X-Request-Id"])
        done.bodies = [json.loads(each.body) for each in done.requests]
        return done

    return run


def test_the_figures_follow_the_script(mocked):
    flags = ["--num-prompts", 4, "--max-concurrency", 2, "--metric-percentiles", "50,99.9"]
    flags += ["--percentile-metrics", "ttft,tpot,itl,e2el", "--goodput", "e2el:1"]
    done = mocked(*flags, "--metadata", "tp=1", script=lambda request: answer(request, PAUSE))
    result = done.result
    assert (result["completed"], result["failed"], result["tp"]) == (4, 0, "1")
    assert (result["total_input_tokens"], result["total_output_tokens"]) == (44, 20)
    assert result["total_token_throughput"] == pytest.approx(64 / result["duration"])
    assert (result["request_rate"], result["request_goodput"]) == ("inf", 0)
    assert result["generated_texts"] == ["abc"] * 4
    # A busy machine can only make these longer.
    assert min(result["ttfts"]) >= PAUSE and min(result["latencies"]) >= 3 * PAUSE
    assert min(result["queue_times"][2:]) >= 5 * PAUSE
    gaps = [gap for each in result["itls"] for gap in each]
    assert result["mean_itl_ms"] == pytest.approx(1000 * sum(gaps) / 8)
    assert result["mean_tpot_ms"] == pytest.approx(result["mean_itl_ms"] / 2)
    assert result["p50_e2el_ms"] == result["median_e2el_ms"]
    assert f"{'P99.9 TTFT (ms):':<40} {result['p99.9_ttft_ms']:<10.2f}\n" in done.stdout
    assert f"{'Total generated tokens:':<40} 20 " in done.stdout


def test_requests_are_open_together_and_sent_at_their_rate(mocked):
    everyone = threading.Barrier(40, timeout=30)
    done = mocked("--num-prompts", 40, script=lambda request: (everyone.wait(), answer(request)))
    assert done.result["completed"] == 40
    result = mocked("--num-prompts", 5, "--request-rate", 20, "--burstiness", "inf").result
    due = [
        sent - wait for sent, wait in zip(result["start_times"], result["queue_times"], strict=True)
    ]
    assert [each - due[0] for each in due] == pytest.approx([0, 0.05, 0.1, 0.15, 0.2], abs=1e-6)
    assert min(result["queue_times"]) >= 0


@pytest.mark.parametrize(
    "script, error",
    [
        (lambda request: request.reply(400, b"too\x1blong"), "status 400"),
        (lambda request: stream(request, chunk("a")), "ended before"),
        (lambda request: stream(request, chunk("a"), {"error": "lost"}, "[DONE]"), "lost"),
        (lambda request: stream(request, "{"), "not JSON"),
        (lambda request: request.reply(200, b"{}"), "no streamed output"),
    ],
)
def test_a_bad_reply_is_a_failure_with_its_cause(mocked, script, error):
    done = mocked("--num-prompts", 2, script=script)
    assert (done.returncode, done.result["failed"], done.result["output_lens"]) == (1, 2, [0, 0])
    assert error in done.result["errors"][0] and error in done.stderr
    assert "\x1b" not in done.stderr


def test_tokens_are_counted_here_if_the_server_gives_no_usage(mocked):
    done = mocked("--num-prompts", 1, script=lambda r: stream(r, chunk("1234"), "[DONE]"))
    assert (done.result["input_lens"], done.result["output_lens"]) == ([1024], [4])


def test_requests_carry_the_flags(mocked):
    flags = ["--num-prompts", 1, "--output-len", 9, "--served-model-name", "m", "--top-p", 0.5]
    flags += ["--temperature", 0, "--extra-body", '{"top_p": 0.25}', "--header", "X-A=b=c"]
    done = mocked(*flags, "--request-id-prefix", "r", "--num-warmups", 2, OPENAI_API_KEY="key")
    timed, *warm_ups = done.bodies
    expected = {"model": "m", "max_tokens": 9, "top_p": 0.25, "temperature": 0, "ignore_eos": True}
    assert timed.items() >= expected.items() and "cache_salt" not in timed
    assert len({each["cache_salt"] for each in warm_ups}) == 2
    headers = [done.requests[0].headers[key] for key in ("X-A", "Authorization", "X-Request-Id")]
    assert headers == ["b=c", "Bearer key", "r0"]


def test_the_ready_check_waits_for_a_success(mocked):
    def script(request):
        (answer if len(request.server.requests) > 2 else lambda r: r.reply(503))(request)

    done = mocked("--num-prompts", 1, "--ready-check-timeout-sec", 30, script=script)
    assert (done.result["completed"], len(done.requests)) == (1, 4)


@pytest.mark.parametrize("family", ["qwen3", "gemma3"])
def test_random_prompts_have_their_lengths_and_follow_the_seed(mocked, tmp_path, family):
    folder = recipes()[family].write_without_weights(tmp_path / family)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def prompts(*flags):
        done = mocked("--tokenizer", folder, "--num-prompts", 30, "--input-len", 40, *flags)
        return [tuple(tokenizer.encode(body["prompt"]).ids) for body in done.bodies]

    plain = prompts()
    assert {len(each) for each in plain} == {40} and len(set(plain)) == 30
    assert plain == prompts() != prompts("--seed", 1)
    varied = prompts("--random-range-ratio", 0.5, "--random-prefix-len", 10)
    lengths = {len(each) for each in varied}
    assert 30 <= min(lengths) < 45 < 55 < max(lengths) <= 70
    assert len({each[:10] for each in varied}) == 1
    grouped = prompts("--dataset-name", "prefix_repetition")
    assert (len({each[:256] for each in grouped}), len(set(grouped))) == (10, 30)


def test_random_media_is_distinct_and_within_its_limits(mocked):
    flags = ["--dataset-name", "random-mm", "--random-mm-base-items-per-request", 3]
    flags += ["--random-mm-bucket-config", "{(20, 30, 1): 0.01, (8, 8, 2): 0.99, (9, 9, 1): 0}"]
    pictures = set()
    for body in mocked(*CHAT, *flags, "--num-prompts", 5).bodies:
        parts = body["messages"][0]["content"]
        assert sorted(part["type"] for part in parts) == ["image_url"] * 2 + ["text", "video_url"]
        pictures |= {part["image_url"]["url"] for part in parts if "image_url" in part}
    decoded = [Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for url in pictures]
    assert [each.size for each in decoded] == [(30, 20)] * 10


def test_a_custom_file_is_read_as_windows_saves_it(mocked, tmp_path):
    file = tmp_path / "prompts.jsonl"
    lines = [json.dumps({"prompt": f"p{i}", "output_tokens": i}) for i in (1, 2)]
    file.write_bytes(("\ufeff" + "\r\n\r\n".join(lines) + "\r\n").encode())
    flags = ["--dataset-name", "custom", "--dataset-path", file, "--disable-shuffle"]
    bodies = mocked(*flags, "--custom-output-len", -1, "--num-prompts", 0).bodies
    turn = "<|im_start|>user\np{}<|im_end|>\n<|im_start|>assistant\n"
    assert [(b["prompt"], b["max_tokens"]) for b in bodies] == [(turn.format(i), i) for i in (1, 2)]
    bodies = mocked(*flags, "--skip-tokenizer-init", "--num-prompts", 5).bodies
    assert (len(bodies), {body["prompt"] for body in bodies}) == (5, {"p1", "p2"})
    file.write_text(lines[0] + '\n\n{"text": "p"}')
    done = mocked(*flags)
    assert (done.returncode, done.bodies) == (1, []) and "line 3: prompt" in done.stderr


def test_a_custom_picture_is_named_or_sent(mocked, tmp_path):
    file, picture = tmp_path / "prompts.jsonl", tmp_path / "a b.png"
    Image.new("RGB", (2, 2)).save(picture)
    file.write_text(json.dumps({"prompt": "p", "image_files": [str(picture)]}))

    def url(*flags):
        flags += ("--dataset-name", "custom_image", "--dataset-path", file, "--num-prompts", 1)
        return mocked(*CHAT, *flags).bodies[0]["messages"][0]["content"][1]["image_url"]["url"]

    assert url() == picture.as_uri()
    sent = "data:image/png;base64," + base64.b64encode(picture.read_bytes()).decode()
    assert url("--custom-ensure-client-side-data") == sent


def test_sharegpt_keeps_exchanges_of_a_usual_length(mocked, tmp_path):
    turns = [["12345", "123456"], ["1", "123456"], ["12345", "1"], ["1" * 1025, "1234"], ["1234"]]
    file = tmp_path / "sharegpt.json"
    file.write_text(json.dumps([{"conversations": [{"value": v} for v in t]} for t in turns]))
    done = mocked("--dataset-name", "sharegpt", "--dataset-path", file, "--no-oversample")
    assert [(body["prompt"], body["max_tokens"]) for body in done.bodies] == [("12345", 6)]


def test_a_result_that_is_replaced_is_kept_as_a_backup(mocked, tmp_path):
    for count in (1, 2, 3):
        mocked("--num-prompts", count)
    names = ["result.json.~1~", "result.json.~2~", "result.json"]
    assert [json.loads((tmp_path / name).read_text())["completed"] for name in names] == [1, 2, 3]


def test_results_are_appended_as_lines(mocked, tmp_path):
    for count in (1, 2):
        mocked("--num-prompts", count, "--append-result")
    lines = (tmp_path / "result.json").read_text().split("\n")
    assert [json.loads(line)["completed"] for line in lines] == [1, 2]


@pytest.mark.parametrize(
    "flags, named",
    [
        ("--dataset-name hf", "hf is not built"),
        ("--hf-split train", "--hf-split"),
        ("--ramp-up-strategy linear", "--ramp-up-strategy"),
        ("--backend openai-embeddings", "--backend"),
        ("--endpoint /v1/chat/completions", "openai-chat"),
        ("--dataset-name random-mm", "openai-chat"),
        ("--dataset-name sharegpt", "--dataset-path"),
        ("--request-rate 0", "--request-rate"),
        ("--request-rate nan", "--request-rate"),
        ("--random-range-ratio 1", "--random-range-ratio"),
        ("--input-len 0", "--random-input-len"),
        ("--input-len 16000000 --num-prompts 10000000", "lower --num-prompts"),
        ("--goodput itl:5", "--goodput"),
        ("--percentile-metrics ttft,ttf", "ttf"),
        ("--header a:b=c", "--header"),
        ("--result-filename .", "cannot write"),
        (
            "--backend openai-chat --dataset-name random-mm --random-mm-bucket-config {(1,2):1}",
            "FRAMES",
        ),
    ],
)
def test_a_bad_flag_is_named_before_anything_is_sent(mocked, flags, named):
    done = mocked(*flags.split())
    assert (done.returncode != 0, done.requests) == (True, [])
    assert named in done.stderr.splitlines()[-1]


def test_foveal_serves_exactly_the_load_that_was_asked_for(bench, serve, model):
    lengths = ["--num-prompts", 6, "--random-input-len", 50, "--random-output-len", 7]
    media = ["--dataset-name", "random-mm", "--random-mm-base-items-per-request", 2]
    media += ["--random-mm-bucket-config", "{(64, 96, 1): 1, (64, 64, 2): 1}"]
    with serve(model, "--load-format", "dummy", "--served-model-name", "tiny") as server:
        text = bench(server.url, *lengths).result
        pictures = bench(server.url, *lengths, *CHAT, *media).result
    assert (text["input_lens"], text["output_lens"]) == ([50] * 6, [7] * 6)
    assert (pictures["errors"], pictures["output_lens"]) == ([""] * 6, [7] * 6)
    assert min(pictures["input_lens"]) > 60
