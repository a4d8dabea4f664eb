import re

from bench.soak.vitals import children_of, stat_fields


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
