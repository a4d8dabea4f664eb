import re
import socket
from pathlib import Path

import pytest

from bench.soak.vitals import children_of, stat_fields
from tools.server import StartError
from tools.server import serve as serve_as_typed


def test_a_start_runs_no_compiler_writes_no_file_and_times_each_phase(serve, checkpoint, tmp_path):
    places = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path))
    with serve(checkpoint("qwen3_5_moe"), env={**places, "PATH": ""}) as server:
        server.post("/v1/completions", {"prompt": "Hi"}).raise_for_status()
        faults_of_ended_children = int(stat_fields(server.process.pid)[8])
        assert (children_of(server.process.pid), faults_of_ended_children) == ([], 0)
        log = server.log()
    assert list(tmp_path.iterdir()) == []
    phases = dict(re.findall(r"([a-z][a-z ]*) ([\d.]+) s", re.search("Loaded: (.*)", log)[1]))
    assert {"files", "device", "checks", "weights", "cache and graphs"} <= phases.keys()
    assert re.search(r"ready in [\d.]+ s", log)


def listening_addresses(port):
    """The addresses that listen on a port, from the kernel's tables."""
    found = set()
    for table, family in [("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)]:
        path = Path("/proc/net") / table
        for line in path.read_text().splitlines()[1:] if path.exists() else []:
            _, local, _, state, *_ = line.split()
            address, number = local.split(":")
            if state == "0A" and int(number, 16) == port:
                words = re.findall(".{8}", address)
                found.add(socket.inet_ntop(family, b"".join(bytes.fromhex(w)[::-1] for w in words)))
    return found


def test_with_no_host_and_no_key_it_listens_on_loopback_and_says_how_to_open_it(serve, checkpoint):
    with serve(checkpoint("llama"), "--host", "None") as server:
        port = int(server.url.rpartition(":")[2])
        assert listening_addresses(port) - {"::1"} == {"127.0.0.1"}
        first_line = server.log().splitlines()[0]
    assert "--api-key" in first_line and "--host 0.0.0.0" in first_line


@pytest.mark.parametrize("flags", [("--gpu-memory-utilization", 0.9), ("-tp", 2), ("-dp", 2)])
def test_a_flag_that_asks_for_gpus_never_gets_the_cpu(bin_folder, checkpoint, flags):
    command = (bin_folder / "foveal", checkpoint("llama"))
    no_card = {"CUDA_VISIBLE_DEVICES": ""}
    with (
        pytest.raises(StartError, match=r"asks for a GPU, but .* --device cpu"),
        serve_as_typed(*command, *flags, env=no_card),
    ):
        pass
    with serve_as_typed(*command, env=no_card) as server:
        assert "Using the CPU" in server.log()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_only_a_float32_model_that_does_not_fit_is_told_to_use_bfloat16(dtype, serve, checkpoint):
    huge = '{"intermediate_size": 1000000, "num_hidden_layers": 1000}'
    flags = ["--dtype", dtype, "--load-format", "dummy", "--hf-overrides", huge]
    with (
        pytest.raises(StartError, match="are weights") as raised,
        serve(checkpoint("llama"), *flags),
    ):
        pass
    assert ("--dtype bfloat16" in str(raised.value)) == (dtype == "float32")
