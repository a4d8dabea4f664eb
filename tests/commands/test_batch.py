"""`foveal run-batch`."""

import json
import re
import resource
import signal

import httpx

from tests.commands.batch_files import ids, lines, request, results
from tests.commands.terminal import Terminal
from tests.net.mock_server import MockServer
from tests.server.api.helpers import COMPLETIONS, HELLO, data_url, png, showing

OLD = b"the results of an earlier run\n"


def test_the_limits_on_a_request_hold_for_a_line(foveal, batch, files):
    source, output = files
    output.write_bytes(OLD)
    words = [*batch, "-i", source, "-o", output, "--overwrite"]
    for name in ("VLLM_HTTP_MAX_REQUEST_BODY_SIZE", "FOVEAL_MAX_JSON_VALUES"):
        run = foveal(*words, env={name: "50"})
        assert run.returncode == 1 and name in run.stderr and output.read_bytes() == OLD
    source.write_bytes(lines(request("long", messages=HELLO * 3), request("short")))
    assert foveal(*words, env={"FOVEAL_MAX_MESSAGES": "2"}).returncode == 0
    long, short = results(output.read_bytes())
    assert "FOVEAL_MAX_MESSAGES" in json.dumps(long["error"]) and short["error"] is None


def test_results_are_the_servers_in_input_order_and_failures_stay_alone(
    foveal, batch, files, serve
):
    requests = [
        request("slow", max_tokens=200),
        request('a "name"\n東京', messages=showing(data_url(png(1)))),
        request("bad value", temperature=-1),
        request("bad image", messages=showing(data_url(b"no picture"))),
        request("bad model", model="other"),
        request("text", COMPLETIONS, prompt="Once"),
        request("stream", stream=True),
        request("other route", "/v1/audio/speech"),
        request("response", "/v1/responses", input="Hi", max_output_tokens=3),
    ]
    source, output = files
    source.write_bytes(lines(*requests))
    flags = ["--max-num-queued-reqs", 1]
    run = foveal(*batch, "-i", source, "-o", output, *flags, env={"VLLM_API_KEY": "key"})
    assert (run.returncode, run.stdout) == (0, ""), run.stderr
    assert "5 of 9 requests failed" in run.stderr and "\r" not in run.stderr

    found = results(output.read_bytes())
    assert [each["custom_id"] for each in found] == [each["custom_id"] for each in requests]
    assert len({each["id"] for each in found}) == len(found)
    assert [each["error"]["error"]["param"] for each in found[6:8]] == ["stream", "url"]
    assert found[8]["response"]["body"]["usage"]["output_tokens"] == 3
    with serve(*batch[1:]) as server:
        for sent, result in zip(requests[:6], found, strict=False):
            served = server.post(sent["url"], sent["body"])
            assert result["response"]["status_code"] == served.status_code
            if served.is_error:
                assert (result["error"], result["response"]["body"]) == (served.json(), None)
            else:
                assert result["error"] is None
                assert result["response"]["body"]["choices"] == served.json()["choices"]


def test_a_file_as_windows_saves_it_reads_as_a_clean_one_even_from_a_pipe(foveal, batch, tmp_path):
    clean = [json.dumps(request(i)).encode() for i in range(3)]
    mark = b"\xef\xbb\xbf"
    saved = mark + clean[0] + b"\r\n\r\n \t\r\n" + clean[1] + b"\r\n" + mark + clean[2]
    flags = ["--max-inflight", 1, "--output-tmp-dir", tmp_path]
    run = foveal(*batch, "-i", "-", "-o", "-", *flags, input=saved)
    assert ids(run.stdout) == ["0", "1", "2"]
    assert all(result["error"] is None for result in results(run.stdout))
    assert not list(tmp_path.iterdir())


def test_malformed_lines_are_listed_by_number_before_the_model_is_read(foveal, files):
    source, output = files
    output.write_bytes(OLD)
    good = request(1)
    source.write_bytes(
        lines(good)
        + b'\n{"custom_id": "cut\n'
        + lines({**good, "custom_id": 7}, {**good, "method": "GET"}, {**good, "body": None}, [good])
    )
    run = foveal("run-batch", source.parent, "-i", source, "-o", output)
    assert run.returncode == 1
    faults = dict(re.findall(r"  line (\d+): (\w+)", run.stderr))
    assert faults == {"3": "is", "4": "custom_id", "5": "method", "6": "body", "7": "must"}

    accented = json.dumps({**good, "custom_id": "café"}, ensure_ascii=False)
    for saved, cause in [
        (accented.encode("utf-16"), "UTF-16"),
        (accented.encode("cp1252"), "line 1: is not valid UTF-8"),
        (lines(good, good).replace(b"\n", b"\r"), "not CR alone"),
    ]:
        source.write_bytes(saved)
        assert cause in foveal("run-batch", source.parent, "-i", source, "-o", output).stderr
    assert output.read_bytes() == OLD


def test_neither_file_is_harmed_by_a_run_that_cannot_start(foveal, batch, files, tmp_path):
    source, output = files
    output.write_bytes(OLD)
    sent = source.read_bytes()
    no_model = ["run-batch", tmp_path, "-i", source]
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    for words, message in [
        ([*batch, "-i", source, "-o", source, "--overwrite"], "would overwrite the input"),
        ([*batch, "-i", source, "-o", tmp_path / "soft"], "would overwrite the input"),
        ([*batch, "-i", source, "-o", tmp_path / "hard"], "would overwrite the input"),
        ([*batch, "-i", source, "-o", tmp_path], "is a folder"),
        ([*batch, "-i", source, "-o", tmp_path / "none" / "out"], "No such file"),
        ([*batch, "-i", source, "-o", "s3://bucket/out"], "http or https"),
        ([*batch, "-i", tmp_path / "none", "-o", output], "No such file"),
        ([*batch, "-i", tmp_path, "-o", output], "Is a directory"),
        ([*batch, "-i", output, "-o", source], "malformed"),
        ([*batch, "-i", source, "-o", output, "--max-inflight", 0], "--max-inflight"),
        ([*no_model, "-o", output, "--overwrite"], "config.json"),
        ([*no_model, "-o", output], "is not empty; pass --resume"),
        ([*no_model, "-o", output, "--resume"], "line 1 is not the result of a batch"),
        ([*no_model, "-o", output, "--resume", "--overwrite"], "give only one"),
        ([*no_model, "-o", "-", "--resume"], "from a pipe or a URL"),
    ]:
        run = foveal(*words)
        assert run.returncode in (1, 2) and message in run.stderr, words
        assert (source.read_bytes(), output.read_bytes()) == (sent, OLD)


def test_urls_are_read_by_get_and_written_by_put(foveal, batch, files, tmp_path):
    def answer(call):
        if call.command == "GET":
            return call.reply(body=files[0].read_bytes())
        puts = sum(each.command == "PUT" for each in web.requests)
        return call.reply(403 if "closed" in call.path else 503 if puts == 1 else 200)

    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with MockServer(answer) as web:
        words = [*batch, "-i", f"{web.url}/in", "--output-tmp-dir", scratch, "-o"]
        assert foveal(*words, f"{web.url}/out?signature=secret").returncode == 0
        assert [each.command for each in web.requests] == ["GET", "PUT", "PUT"]
        assert ids(web.requests[-1].body) == ["0", "1", "2"]
        assert not list(scratch.iterdir())

        refused = foveal(*words, f"{web.url}/closed?signature=secret")
    (kept,) = scratch.iterdir()
    assert refused.returncode == 1 and "403" in refused.stderr and "secret" not in refused.stderr
    assert str(kept) in refused.stderr.splitlines()[-1]
    assert ids(kept.read_bytes()) == ["0", "1", "2"]


def test_an_upload_replaces_nothing_unasked(foveal, batch, files, tmp_path):
    def answer(call):
        is_conditional = call.headers["If-None-Match"] == "*"
        call.reply(200 if not is_conditional else 412 if call.path == "/taken" else 501)

    words = [*batch, "-i", files[0], "--output-tmp-dir", tmp_path, "-o"]
    with MockServer(answer) as web:
        run = foveal(*words, f"{web.url}/taken")
        assert run.returncode == 1 and "--overwrite" in run.stderr and len(web.requests) == 1
        (kept,) = tmp_path.glob("foveal-batch-*")
        assert ids(kept.read_bytes()) == ["0", "1", "2"]
        assert foveal(*words, f"{web.url}/taken", "--overwrite").returncode == 0
        assert foveal(*words, f"{web.url}/no-conditions").returncode == 0


def test_a_batch_in_which_every_request_fails_exits_with_1(foveal, batch, files):
    source, output = files
    source.write_bytes(lines(*(request(i, temperature=-1) for i in range(2))))
    run = foveal(*batch, "-i", source, "-o", output)
    assert run.returncode == 1 and "2 of 2 requests failed" in run.stderr
    assert ids(output.read_bytes()) == ["0", "1"]


def test_it_writes_as_it_goes_shows_progress_and_stops_on_ctrl_c(start, batch, files):
    source, output = files
    with MockServer(lambda call: call.hang()) as web, Terminal() as terminal:
        stuck = request("stuck", messages=showing(f"{web.url}/picture"))
        source.write_bytes(lines(request(0), request(1), stuck, request(3)))
        flags = ["--enable-metrics", "--port", 0]
        env = {"VLLM_IMAGE_FETCH_TIMEOUT": 100}
        words = [*batch, "-i", source, "-o", output, *flags]
        with start(*words, stderr=terminal.device, env=env) as process:
            try:
                terminal.expect("Serving http://127.0.0.1:")
                url = f"http://127.0.0.1:{int(terminal.expect('/metrics'))}"
                terminal.expect("3/4 requests (75%)")
                metrics = httpx.get(f"{url}/metrics", trust_env=False).text
                assert re.search(r"vllm:generation_tokens_total\S* 12\b", metrics)
                assert "vllm:" in httpx.get(f"{url}/v1/models", trust_env=False).text
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 130
            finally:
                process.kill()
        terminal.expect("holds 3 of 4 results; to go on, run the command with --resume")
    assert sorted(ids(output.read_bytes())) == ["0", "1", "3"]


def test_a_full_disk_leaves_whole_lines(foveal, batch, files):
    source, output = files
    source.write_bytes(lines(*map(request, range(20))))

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    run = foveal(*batch, "-i", source, "-o", output, preexec_fn=limit_files)
    kept = ids(output.read_bytes())
    assert run.returncode == 1
    assert f'cannot write "{output}"' in run.stderr
    assert f"holds {len(kept)} of 20 results" in run.stderr

    assert foveal(*batch, "-i", source, "-o", output, "--resume").returncode == 0
    assert ids(output.read_bytes()) == [str(i) for i in range(20)]


def test_replicas_give_the_results_of_one_engine(foveal, batch, files):
    source, output = files
    source.write_bytes(lines(*(request(i, seed=i) for i in range(12))))

    def choices(*flags):
        words = ["-i", source, "-o", output, "--overwrite", "--dtype", "float32"]
        run = foveal(*batch, *words, *flags)
        assert run.returncode == 0, run.stderr
        return [each["response"]["body"]["choices"] for each in results(output.read_bytes())]

    assert choices("-dp", 3, "--max-num-queued-reqs", 6) == choices()
