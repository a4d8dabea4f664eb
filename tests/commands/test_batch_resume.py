"""`foveal run-batch` loses no finished result, and `--resume` goes on from them."""

import contextlib
import json
import os
import signal
import stat
import time

import pytest

from tests.commands.batch_files import ids, lines, request, results
from tests.net.mock_server import MockServer
from tests.server.api.helpers import png, showing


@pytest.fixture
def web():
    """Serves a picture at the paths in `open`, and hangs at the others."""

    def answer(call):
        return call.reply(body=png(1)) if call.path in server.open else call.hang()

    with MockServer(answer) as server:
        server.open = set()
        yield server


def slow(name, web):
    return request(name, messages=showing(f"{web.url}/{name}"), max_tokens=1)


def quick(name, **body):
    return request(name, max_tokens=1, **body)


@pytest.fixture
def stalled(start):
    """stalled(words, ready): a run, from the moment that `ready()` holds."""

    @contextlib.contextmanager
    def run(words, ready):
        with start(*words, env={"VLLM_IMAGE_FETCH_TIMEOUT": 100}) as process:
            try:
                deadline = time.monotonic() + 60
                while not ready():
                    assert process.poll() is None, process.stderr.read()
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                yield process
            finally:
                process.kill()

    return run


def count(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def test_results_behind_a_slow_line_outlive_one_stop_after_another(
    foveal, stalled, batch, files, web
):
    source, output = files
    requests = [slow("a", web), *map(quick, range(20)), slow("b", web), slow("c", web)]
    source.write_bytes(lines(*requests))
    words = [*batch, "-i", source, "-o", output, "--resume"]

    saved = set()
    for expected, stop, opened in [(20, signal.SIGTERM, "/b"), (21, signal.SIGKILL, "/a")]:
        with stalled(words, lambda n=expected: count(output) == n) as process:
            assert "another run is writing" in foveal(*words).stderr
            process.send_signal(stop)
            assert process.wait(60) in (128 + signal.SIGTERM, -signal.SIGKILL)
        assert saved < set(output.read_bytes().splitlines())
        saved = set(output.read_bytes().splitlines())
        assert len(saved) == expected
        web.open.add(opened)

    web.open.add("/c")
    assert foveal(*words).returncode == 0
    assert ids(output.read_bytes()) == [each["custom_id"] for each in requests]
    assert saved < set(output.read_bytes().splitlines())
    assert sorted(os.listdir(output.parent)) == [source.name, output.name]


def test_a_pipe_gets_results_in_order_and_a_stop_loses_none(
    foveal, stalled, batch, files, web, tmp_path
):
    source, _ = files
    source.write_bytes(lines(quick(0), slow("a", web), quick(2), quick(3)))
    words = [*batch, "-i", source, "--output-tmp-dir", tmp_path, "-o"]

    def kept():
        return list(tmp_path.glob("foveal-batch-*"))

    with stalled([*words, "-"], lambda: sum(map(count, kept())) == 3) as process:
        process.terminate()
        out, log = process.communicate(timeout=60)
    (local,) = kept()
    assert ids(out) == ["0", "2", "3"] and str(local) in log.decode().splitlines()[-1]

    web.open.add("/a")
    assert foveal(*words, local, "--resume").returncode == 0
    assert set(out.splitlines()) < set(local.read_bytes().splitlines())
    assert ids(local.read_bytes()) == ["0", "a", "2", "3"]

    source.write_bytes(lines(request("long", max_tokens=40), quick("short")))
    assert ids(foveal(*words, "-").stdout) == ["long", "short"] and kept() == [local]


def test_failed_and_torn_lines_run_again_and_no_other_line_is_lost(foveal, batch, files):
    source, output = files
    words = [*batch, "-i", source, "-o", output, "--resume"]
    source.write_bytes(lines(quick("gone"), quick("bad", temperature=-1), quick(1), quick(2)))
    assert foveal(*words).returncode == 0
    gone, bad, one, two = output.read_bytes().splitlines(keepends=True)
    assert json.loads(bad)["error"]

    source.write_bytes(lines(quick(2), quick("bad"), quick(1, seed=5)))
    output.write_bytes(one + bad + gone + two[:-20])
    run = foveal(*words)
    assert run.returncode == 0 and "Running 2 requests" in run.stderr
    found = output.read_bytes().splitlines(keepends=True)
    assert ids(output.read_bytes()) == ["gone", "2", "bad", "1"]
    assert (found[0], found[3]) == (gone, one)
    assert all(each["error"] is None for each in results(output.read_bytes()))

    output.write_bytes(one + two[:-20] + b"\n" + gone)
    assert "line 2 is not the result" in foveal(*words).stderr
    assert output.read_bytes() == one + two[:-20] + b"\n" + gone


def test_requests_that_share_an_id_each_get_their_own_result(foveal, batch, files):
    source, output = files
    lengths = [1, 2, 2, 3]
    source.write_bytes(lines(*(request("same", max_tokens=n) for n in lengths)))
    words = [*batch, "-i", source, "-o", output, "--resume"]
    assert foveal(*words).returncode == 0
    first = output.read_bytes().splitlines(keepends=True)
    output.write_bytes(first[3] + first[2])

    assert "Running 2 requests" in foveal(*words).stderr
    bodies = [each["response"]["body"] for each in results(output.read_bytes())]
    assert [body["usage"]["completion_tokens"] for body in bodies] == lengths
    assert {first[2], first[3]} < set(output.read_bytes().splitlines(keepends=True))


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_finished_file_is_sorted_without_a_model_and_keeps_its_names_and_mode(
    foveal, files, tmp_path, link
):
    source, output = files
    done = [{"custom_id": str(i), "response": {"status_code": 200}, "error": None} for i in "210"]
    output.write_bytes(b"\xef\xbb\xbf" + lines(*done).replace(b"\n", b"\r\n\r\n").rstrip())
    output.chmod(0o640)
    other_name = tmp_path / "link"
    getattr(other_name, link)(output)

    run = foveal("run-batch", tmp_path, "-i", source, "-o", other_name, "--resume")
    assert run.returncode == 0, run.stderr
    assert results(output.read_bytes()) == done[::-1]
    assert other_name.samefile(output) and stat.S_IMODE(output.stat().st_mode) == 0o640
