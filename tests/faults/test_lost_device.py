"""A device that fails, or never answers again, ends every request and then the program."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.net.mock_server import LOOPBACK_MEDIA, MockServer, Request
from tests.support.traffic import COMPLETIONS, SHORT, open_requests, wait_for

LONG = SHORT | {"max_tokens": 900}
REASONS = {"throw": "fallen off the bus", "hang": "did not finish a step within"}
TIMEOUT = "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"
PATIENCE = 20 if os.environ.get("FOVEAL_SANITIZER") else 3
TIMEOUTS = {"throw": {}, "hang": {TIMEOUT: PATIENCE}}


def health(server):
    """0 once nothing listens."""
    try:
        return server.http.get("/health").status_code
    except httpx.TransportError:
        return 0


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("loss", REASONS)
def test_a_server(loss, ranks, dummy_model, faulty_server, orders):
    flags = ["-tp", ranks, "--max-num-seqs", 2, *LOOPBACK_MEDIA]
    variables = {"FAULTY_RANK": ranks - 1, "VLLM_IMAGE_FETCH_TIMEOUT": 600, **TIMEOUTS[loss]}
    server = faulty_server(*dummy_model("qwen3_vl"), *flags, **variables)
    with MockServer(Request.hang) as silent, ThreadPoolExecutor(5) as pool:
        image = {"type": "image_url", "image_url": {"url": silent.url}}
        chat = {"messages": [{"role": "user", "content": [image]}]}
        fetching = pool.submit(server.post, "/v1/chat/completions", chat)
        wait_for(lambda: silent.requests)

        # A stream and a whole reply run, and two more wait. A device that hangs needs no holding.
        orders("hold" if loss == "throw" else loss)
        replies = []
        for stream in [True, False, True, False]:
            replies.append(pool.submit(server.post, COMPLETIONS, LONG | {"stream": stream}))
            wait_for(lambda: open_requests(server) == 1 + len(replies) or replies[0].done())
        orders(loss)
        assert wait_for(lambda: (status := health(server)) != 200 and [status]) == [503]
        assert server.post(COMPLETIONS, SHORT).status_code == 503

        running, *others = [reply.result() for reply in replies]
        events = [json.loads(line[6:]) for line in running.text.splitlines() if "data: {" in line]
        assert "choices" in events[0] and REASONS[loss] in events[-1]["error"]["message"]
        for reply in others:
            assert REASONS[loss] in reply.text
        assert [others[0].status_code, others[2].status_code] == [503, 503]
        assert fetching.result().status_code == 503
        assert server.process.wait(60) == 1
    assert "The engine has stopped" in server.log()


@pytest.mark.parametrize("flags", [[], ["-tp", 2], ["-dp", 2]], ids=["alone", "ranks", "replicas"])
def test_a_load_on_a_dead_device_ends(flags, dummy_model, launch, orders, tmp_path):
    orders("dead")
    words = ["serve", *dummy_model("qwen3_vl"), "--host", "127.0.0.1", "--port", 0, *flags]
    process = launch(*words, FAULTY_RANK=1 if flags else 0, VLLM_ENGINE_READY_TIMEOUT_S=1)
    assert process.wait(60) == 1
    assert "the load has got no further for 1 s" in (tmp_path / "log").read_text()


def test_a_slow_load_may_outlast_the_timeout(dummy_model, faulty_server, orders):
    orders("slow")
    layers = ["--hf-overrides.num_hidden_layers", 6 * PATIENCE]  # With two norms each.
    server = faulty_server(*dummy_model("llama"), *layers, VLLM_ENGINE_READY_TIMEOUT_S=PATIENCE)
    assert float(re.search(r"weights (\S+) s", server.log())[1]) > PATIENCE
    assert server.post(COMPLETIONS, SHORT).status_code == 200


def test_an_idle_server_finds_out_by_itself(dummy_model, faulty_server, orders):
    server = faulty_server(*dummy_model("llama"))
    assert server.post(COMPLETIONS, SHORT).status_code == 200
    orders("vanish")
    assert server.process.wait(60) == 1
    assert "The engine has stopped: the device has fallen off the bus" in server.log()


@pytest.mark.parametrize("loss", REASONS)
def test_a_batch(loss, dummy_model, launch, orders, tmp_path):
    lines = [
        {"custom_id": str(number), "method": "POST", "url": COMPLETIONS, "body": body}
        for number, body in enumerate([SHORT | {"max_tokens": 1}, LONG, LONG])
    ]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)))
    orders(loss)
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out", "--max-inflight", 1]
    assert launch("run-batch", *dummy_model("llama"), *files, **TIMEOUTS[loss]).wait(120) == 1
    log = (tmp_path / "log").read_text()
    assert REASONS[loss] in log
    # The first result is lost with the others only if the device was lost before it was written.
    written = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [line["error"] for line in written] in ([], [None])
    assert f"holds {len(written)} of 3 results" in log and "--resume" in log


SCRIPT = """
import asyncio, pathlib, sys
import foveal, foveal._library
from foveal.engine.arg_utils import AsyncEngineArgs
from foveal.v1.engine.async_llm import AsyncLLM

foveal._library.NATIVE_FOLDER = pathlib.Path(sys.argv[1])
options = {"model": sys.argv[2], "load_format": "dummy", "device": "cpu"}
params = foveal.SamplingParams(max_tokens=900, ignore_eos=True)

async def stream(engine):
    try:
        async for _ in engine.generate("Hello", params, "1"):
            pass
    except RuntimeError as error:
        print(engine.errored, error)

llm = foveal.LLM(**options)
for _ in range(2):
    try:
        llm.generate(["a", "b"], params, use_tqdm=False)
    except RuntimeError as error:
        print(error)
llm.shutdown()
asyncio.run(stream(AsyncLLM.from_engine_args(AsyncEngineArgs(**options))))
sys.exit(7)
"""


@pytest.mark.parametrize("loss", REASONS)
def test_the_python_package_raises(loss, bin_folder, dummy_model, faulty_environment, orders):
    orders(loss)
    command = [sys.executable, "-c", SCRIPT, bin_folder / "faulty", dummy_model("llama")[0]]
    environment = faulty_environment(PYTHONPATH=bin_folder.parent / "python", **TIMEOUTS[loss])
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 7, done.stderr
    first, again, streamed = done.stdout.splitlines()
    assert all(REASONS[loss] in line for line in (first, again, streamed))
    assert streamed.startswith("True")
