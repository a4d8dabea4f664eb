import pytest

COMMANDS = {"run-batch": "--max-inflight", "chat": "--image", "complete": "--max-tokens"}


@pytest.mark.parametrize(("command", "flag"), COMMANDS.items())
def test_each_command_is_listed_and_has_its_own_help(foveal, command, flag):
    assert f"foveal {command} " in foveal("--help").stdout
    shown = foveal(command, "--help")
    assert shown.returncode == 0
    assert flag in shown.stdout and "--ssl-keyfile" not in shown.stdout
    assert foveal("help", command).stdout == shown.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sevre"], "did you mean `foveal serve`?"),
        (["batch"], "did you mean `foveal run-batch`?"),
        (["org/model"], "run `foveal serve MODEL"),
        (["--api-key=secret"], 'unknown command "--api-key"'),
        (["collect-env"], "`collect-env` is not built yet"),
        (["run_batch", "model", "-i", "in"], "needs --output-file"),
        (["run-batch", "-i", "in", "-o", "out"], "no model was given; make the first argument"),
        (["chat", "--sytem-prompt", "x"], "--system-prompt"),
        (["chat", "--url", "localhost:8000"], "--url must be an http or https URL"),
    ],
)
def test_a_slip_is_named_with_the_way_out(foveal, words, message):
    result = foveal(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
