"""`make bench`, on the CPU with tiny models."""

import json
import math
import sys

import pytest

from bench import __main__ as bench
from bench import models, monitor, results, routing, weights
from bench.client import Reply
from bench.speed import steady_rates
from bench.table import TABLE


class FakeNvml:
    def __getattr__(self, name):
        def function(*arguments):
            if name == "nvmlDeviceGetUtilizationRates":
                arguments[1].contents.gpu = 97
            if name == "nvmlDeviceGetMemoryInfo_v2":
                memory = arguments[1].contents
                memory.total, memory.reserved, memory.free = 1010, 10, 250
                return 0 if memory.version == 0x02000028 else 25
            return 0

        return function


def script(path, output):
    path.write_text(f"#!{sys.executable}\nprint({json.dumps(output)!r})\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def run(bin_folder, tmp_path):
    """Runs the benchmark with the real server, and stand-ins for the programs of a GPU."""
    for program in ("foveal", "routing_server"):
        (tmp_path / program).symlink_to(bin_folder / program)
    script(
        tmp_path / "cpu_ceilings", {"device": "CPU", "threads": 2, "read_gb_per_s": 10, "gflops": 1}
    )

    def run(*words):
        saved = tmp_path / "results.json"
        status = bench.main(["--tiny", "--bin", str(tmp_path), "--json", str(saved), *words])
        return status, {(each.row, each.engine): each for each in results.load(saved)}

    return run


def test_every_row_gives_a_figure(run, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "open_library", FakeNvml)
    script(tmp_path / "vision_tower", {"milliseconds": [3, 1, 2]})
    llama = script(tmp_path / "llama-bench", [{"samples_ts": [5, 7, 6]}])
    status, found = run("--llama-bench", llama, "model.gguf")
    assert [str(each) for each in found.values() if not each.samples] == []
    assert (status, len(found)) == (0, sum(len(rows) for _, rows in TABLE))
    assert all(each.median > 0 for each in found.values())

    def foveal(row):
        return found[row, "foveal"]

    assert foveal("gpu-8b-bf16-tower").median == 2
    assert foveal("gpu-8b-bf16-busy").median == 97
    assert (foveal("gpu-8b-bf16-memory-card").median, foveal("gpu-8b-bf16-memory-card").target) == (
        75,
        92,
    )
    assert foveal("gpu-8b-fp8-streams-32").experts_touched is None
    assert 0.8 < foveal("gpu-30b-fp8-streams-32").experts_touched <= 1
    assert found["cpu-0.6b-prefill", "llama.cpp"].median == 6
    peer = found["cpu-0.6b-launch", "transformers"]
    assert foveal("cpu-0.6b-launch").target == pytest.approx(peer.median / 5)
    assert foveal("cpu-0.6b-decode").target == 0.8 * foveal("cpu-0.6b-decode").ceiling


def test_a_failing_row_is_reported_and_the_others_go_on(run):
    status, found = run("--only", "tower", "glm", "--skip", "transformers")
    tower, glm = found.values()
    assert (status, "vision_tower" in tower.error, len(glm.samples)) == (1, True, 3)


def test_a_row_fails_if_routing_has_collapsed(run, monkeypatch):
    monkeypatch.setattr(routing, "read_routing", lambda *_: routing.Routing(64, 0.4))
    status, found = run("--only", "30b-fp8-prefill-2k")
    (row,) = found.values()
    assert (status, row.samples) == (1, [])
    assert "routing has collapsed: 64 tokens touch 40% of the experts" in row.error


def test_a_word_that_matches_no_row_is_refused(capsys):
    with pytest.raises(SystemExit):
        bench.main(["--only", "8b-prefil"])
    assert "no row matches '8b-prefil'" in capsys.readouterr().err


def test_a_step_is_timed_only_while_every_stream_decodes():
    early = Reply(0, [0, 5, 10, 15, 20, 21, 22, 23, 24], 0)
    late = Reply(0, [15, 20, 21, 22, 23, 24, 24.1, 24.2, 24.3], 0)
    assert steady_rates([early, late]) == [1, 1]


def test_the_written_8b_is_as_large_as_the_published_one():
    shapes = weights.tensor_shapes(models.VL_8B.config).values()
    assert (len(shapes), 2 * sum(map(math.prod, shapes))) == (750, 17_534_247_392)
