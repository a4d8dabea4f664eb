"""What the package does to the interpreter that holds it."""

import gc
import os
import re
import signal
import socket

import httpx

from tests.python.helpers import LONG, foveal, generate, output_of, wait_until

INTERRUPTED = f"""
import os, signal, sys, threading, time
from foveal import LLM, SamplingParams

llm = LLM(sys.argv[1], **{LONG})

def running():
    return next(m.value for m in llm.get_metrics() if m.name == "vllm:num_requests_running")

def interrupt():  # It gets that far only if generate() releases the GIL.
    while running() < 2:
        time.sleep(0.005)
    os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt).start()
try:
    llm.generate(["a", "b"], SamplingParams(max_tokens=None, ignore_eos=True))
except KeyboardInterrupt:
    print("interrupted")
while running():
    time.sleep(0.005)
print(llm.generate("a", SamplingParams(ignore_eos=True))[0].outputs[0].finish_reason)

if os.fork() == 0:
    try:
        llm.generate("a", use_tqdm=False)
    except RuntimeError as error:
        print("fork" in str(error))
    sys.exit()
assert os.wait()[1] == 0

llm.enqueue("Still running at exit", SamplingParams(max_tokens=None, ignore_eos=True))
print("torch" in sys.modules)
"""

INTERRUPTED_LOAD = """
import sys
from foveal import LLM
try:
    LLM(sys.argv[1], device="cpu")
except KeyboardInterrupt:
    print("interrupted")
    sys.exit(3)
"""


def test_ctrl_c_a_fork_and_an_exit_with_work_open(python, checkpoint):
    out = output_of(python("-u", "-c", INTERRUPTED, checkpoint("qwen3_vl")))
    assert out.split() == ["interrupted", "length", "True", "False"]


def test_ctrl_c_during_a_load(python, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(60)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent_hub.getsockname()[1]}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        process = python("-c", INTERRUPTED_LOAD, "some/model")
        with silent_hub.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert output_of(process, status=3) == "interrupted\n"


def test_dropping_a_model_ends_its_threads(checkpoint):
    def threads():
        return set(os.listdir("/proc/self/task"))

    folder, before = checkpoint("llama"), threads()
    llm = foveal.LLM(folder, device="cpu")
    generate(llm, "Hello")
    started = threads() - before
    assert len(started) > 3
    del llm
    gc.collect()
    wait_until(lambda: not started & threads())


def test_the_api_server_module_serves(python, checkpoint):
    flags = ["--model", checkpoint("llama"), "--host", "127.0.0.1", "--port", 0]
    process = python("-m", "foveal.entrypoints.openai.api_server", *flags)
    try:
        urls = (re.search(r"http://127.0.0.1:\d+", line) for line in process.stderr)
        assert httpx.get(next(filter(None, urls))[0] + "/health", trust_env=False).is_success
    finally:
        process.terminate()
        output_of(process)
