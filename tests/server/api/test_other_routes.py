"""/load, /invocations, and the routes of VLLM_SERVER_DEV_MODE."""

import re
import time

from tests.net.mock_server import MockServer
from tests.server.api.helpers import HELLO, ask, chat, data_url, error_of, png, showing


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_invocations_takes_chat_and_completions(server):
    assert ask(server, "/invocations", messages=HELLO, max_tokens=1)["object"] == "chat.completion"
    assert ask(server, "/invocations", prompt="Hi")["object"] == "text_completion"


def test_load_counts_open_requests(server):
    def load():
        return server.http.get("/load").json()["server_load"]

    def answer_once_counted(call):
        wait_until(lambda: load() == 1)
        call.reply(body=png(1))

    wait_until(lambda: load() == 0)
    with MockServer(answer_once_counted) as web:
        chat(server, showing(web.url))
    wait_until(lambda: load() == 0)


def test_development_routes_need_their_variable(server):
    for path in ["/reset_prefix_cache", "/reset_mm_cache", "/reset_encoder_cache"]:
        assert "VLLM_SERVER_DEV_MODE" in error_of(server.http.post(path), 404)["message"]
    error_of(server.http.get("/server_info"), 404)


def test_caches_can_be_reset(guarded_dev):
    def hits():
        usage = chat(guarded_dev, showing(data_url(png(9))), cache_salt="reset")["usage"]
        metrics = guarded_dev.http.get("/metrics").text
        media_hits = float(re.search(r"^vllm:mm_cache_hits_total\S* (\S+)", metrics, re.M)[1])
        return usage["prompt_tokens_details"]["cached_tokens"] > 0, media_hits

    _, before = hits()
    assert hits() == (True, before + 1)
    wait_until(lambda: guarded_dev.http.post("/reset_prefix_cache").json()["success"])
    assert hits() == (False, before + 2)
    assert guarded_dev.http.post("/reset_mm_cache").status_code == 200
    assert hits() == (True, before + 2)

    config = guarded_dev.http.get("/server_info").json()["vllm_config"]
    assert config["model_config"]["model_type"] == "qwen3_vl"
