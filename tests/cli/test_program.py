"""The program as an operator meets it: exit statuses, the log and signals."""

import os
import signal
import subprocess

import pytest


@pytest.fixture
def foveal(bin_folder):
    def run(*words):
        command = [bin_folder / "foveal", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


def test_version_and_help_go_to_standard_output(foveal):
    assert foveal("--version").stdout.startswith("foveal 0.")
    assert "foveal serve MODEL" in foveal("--help").stdout
    usual = foveal("serve", "--help")
    assert usual.returncode == 0
    opening = usual.stdout[:1500]
    assert "Examples:" in opening and "--max-model-len" in opening
    assert "--enable-lora" not in usual.stdout
    assert "--enable-lora" in foveal("serve", "--help=all").stdout
    topic = foveal("serve", "--help=max_num").stdout
    assert "--max-num-seqs" in topic
    assert "--port" not in topic


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Usage"),
        (["serve"], "a hub id, such as HuggingFaceTB/"),
        (["bench", "latency"], "only `foveal bench serve` is"),
        (["preload"], "`preload` is not built yet"),
        (["sevre"], 'unknown command "sevre"'),
        (["serve", "model", "--enable-lora"], "--enable-lora"),
        (["serve", "--help=zzz"], "no flag or group"),
    ],
)
def test_bad_usage_exits_with_2(foveal, words, message):
    result = foveal(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_failed_load_ends_with_one_line_and_exits_with_1(foveal, tmp_path):
    result = foveal("serve", tmp_path, "--host", "127.0.0.1", "--port", 0)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("foveal: ")
    assert "config.json" in result.stderr.splitlines()[-1]


def test_taken_port_is_reported_before_the_model_is_read(foveal, listener, tmp_path):
    port = listener.getsockname()[1]
    result = foveal("serve", tmp_path, "--host", "127.0.0.1", "--port", port)
    assert result.returncode == 1
    assert str(port) in result.stderr


def test_signal_interrupts_a_download(bin_folder, listener, tmp_path):
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{listener.getsockname()[1]}", "HF_HOME": str(tmp_path)}
    command = [bin_folder / "foveal", "serve", "org/model", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, env=env) as process, listener.accept()[0]:
        process.terminate()
        assert process.wait(20) == 128 + signal.SIGTERM


def test_server_keeps_keys_out_of_its_log_and_stops_on_interrupt(serve, checkpoint):
    flags = ["--api-key", "secret-1", "--hf-token", "secret-2", "--log-level", "debug"]
    flags += ["--served-model-name", "first", "second", "--enforce-eager"]
    with serve(checkpoint("llama"), *flags, env={"VLLM_API_KEY": "secret-3"}) as server:
        assert server.model == "first"
        os.kill(server.process.pid, signal.SIGPIPE)
        for key, status in [("secret-1", 200), ("secret-3", 401)]:
            reply = server.http.get("/v1/models", headers={"Authorization": f"Bearer {key}"})
            assert reply.status_code == status
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(20) == 0
        assert server.log().count("--enforce-eager") == 1
        assert "secret" not in server.log()
