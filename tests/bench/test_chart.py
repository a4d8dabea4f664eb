from xml.etree import ElementTree

from bench import chart, results
from bench.results import Result


def test_a_row_shows_its_share_its_target_and_its_best_peer(tmp_path):
    def prefill(engine, milliseconds, target=None):
        return Result("gpu-a", "A <b>", engine, "", "ms", True, target, [milliseconds], ceiling=10)

    failed = Result("gpu-b", "B", "foveal", "", "ms", True, error="no")
    rows = [prefill("foveal", 99), prefill("x", 100), prefill("y", 40), failed]
    results.save(tmp_path / "old.json", [], rows)
    results.save(tmp_path / "new.json", [], [prefill("foveal", 20, target=12.5)])
    chart.main([f"{tmp_path}/old.json", f"{tmp_path}/new.json", "-o", f"{tmp_path}/chart.svg"])

    *_, label, bar, target, peer, value = ElementTree.parse(tmp_path / "chart.svg").getroot()
    assert (label.text, value.text) == ("A <b>", "20.0 ms")
    assert float(bar.get("width")) == 0.5 * chart.SCALE_WIDTH
    assert target.get("d").startswith(f"M{chart.LABEL_WIDTH + 0.8 * chart.SCALE_WIDTH} ")
    assert float(peer.get("cx")) == chart.LABEL_WIDTH + 0.25 * chart.SCALE_WIDTH
