"""A shorter `make soak` on the card."""

from bench.soak import __main__ as command
from bench.soak.checks import FEWEST_REQUESTS_TO_LEVEL


def test_soak(bin_folder, checkpoint, record_property, capsys):
    words = ["--bin", bin_folder, "--device", "cuda", "--models", *map(checkpoint, command.MODELS)]
    words += ["--requests", FEWEST_REQUESTS_TO_LEVEL, "--streams", 0]
    status = command.main([str(word) for word in words])
    table = capsys.readouterr().out
    record_property("measured", f"\n{table}")
    assert status == 0, table
