"""A very short `make soak`; and each of its checks, shown to fail on a server that deserves it."""

import asyncio
import socket
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from bench import growth, refusals
from bench.soak import __main__ as command
from bench.soak import checks, run, streams, vitals
from bench.soak.answers import Choice, Comparison, Place, distance, read_answer
from bench.soak.calls import Good, play_together
from bench.soak.checks import Rest
from bench.soak.media import MediaHost
from bench.soak.mix import Mix
from bench.soak.vitals import Handles
from tests.support.traffic import wait_for


def failed(rows):
    return {row.name for row in rows if row.faults}


@pytest.fixture(scope="module")
def subject(bin_folder, checkpoint):
    return run.Subject(bin_folder / "foveal", checkpoint("qwen3_5_moe"))


@pytest.fixture(scope="module")
def host():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield MediaHost(listener)


@pytest.fixture(scope="module")
def sample(subject, host):
    """Some calls, and the solo answers of the good ones."""
    calls = Mix(0, host, subject.context, takes_video=True, files=False).calls(30)
    good = [call for call in calls if isinstance(call, Good)]
    solos = dict(zip(good, run.ask_alone(subject, host, good), strict=True))
    return SimpleNamespace(calls=calls, solos=solos)


@pytest.mark.parametrize("name", command.MODELS)
def test_a_short_soak_passes(name, bin_folder, checkpoint, capsys, monkeypatch):
    """600 requests hold two bursts of long outputs."""
    if name == "gemma3":  # Most of a context's pages are its windows', which a reply does not fill.
        monkeypatch.setattr(run, "POOL_CONTEXTS", 1)
    model = str(checkpoint(name))
    status = command.main(
        ["--bin", str(bin_folder), "--models", model, "--requests", "600", "--streams", "0"]
    )
    table = capsys.readouterr().out
    assert status == 0, table
    assert "480 of 480 equal" in table
    assert "lists of frames" not in table


def test_a_failed_check_is_the_exit_status(checkpoint, monkeypatch, capsys):
    monkeypatch.setattr(command, "soak", lambda *_: [checks.Check("pages", "", ["one is lost"])])
    assert command.main(["--models", str(checkpoint("gemma3")), "--streams", "0"]) == 1
    assert "one is lost" in capsys.readouterr().out


def test_a_model_that_is_slightly_off_fails_with_or_without_a_tolerance(subject, host, sample):
    flags = ["--hf-overrides", '{"text_config": {"rope_parameters": {"rope_theta": 4e6}}}']
    outcomes, rows = run.endure(replace(subject, flags=flags), host, sample.calls)
    for tolerance in (0, run.GPU_TOLERANCE):
        assert checks.answers(outcomes, sample.solos, tolerance).faults
    assert "pressure" in failed(rows)  # So few requests preempt none.
    assert not failed(rows) & {"bad requests", "5xx", "pages"}


def test_a_server_that_answers_503_fails(subject, host, sample):
    outcomes, rows = run.endure(
        replace(subject, flags=["--max-num-queued-reqs", "1"]), host, sample.calls
    )
    assert "5xx" in failed(rows)
    assert any("503" in fault for fault in checks.answers(outcomes, sample.solos, 0).faults)


@pytest.mark.parametrize("tolerance", [0, run.GPU_TOLERANCE])
def test_swapped_answers_fail_and_so_do_controls_that_change_nothing(sample, tolerance):
    solos = sample.solos
    answers = [*solos.values()]
    swapped = {
        call: replace(other, prompt_tokens=own.prompt_tokens)
        for call, own, other in zip(solos, answers, answers[1:] + answers[:1], strict=True)
    }
    assert not checks.answers(solos, solos, tolerance).faults
    assert len(checks.answers(swapped, solos, tolerance).faults) >= len(solos)
    assert len(checks.controls(solos, solos, tolerance).faults) == len(solos)


def test_only_a_near_tie_may_part_a_greedy_answer(sample):
    def answer(token, a, b, ending="length"):
        likeliest = {"a": a, "b": b, "c": -9}
        choice = Choice(token, [Place(token, likeliest[token], likeliest)], (ending, None))
        return replace(next(iter(sample.solos.values())), choices={0: choice})

    def fault(one, other, tolerance=0.05):
        return Comparison(tolerance).fault(one, other, sampled=False)

    assert not fault(answer("a", -1, -1.02), answer("b", -1.02, -1))
    assert fault(answer("a", -1, -1.02), answer("b", -1.02, -1), tolerance=0)
    assert fault(answer("a", -1, -1.2), answer("b", -1.2, -1))
    assert fault(answer("b", -1, -1.2), answer("a", -1, -1.2))
    assert fault(answer("a", -1, -2), answer("a", -1, -2.1))
    assert fault(answer("a", -1, -2), answer("a", -1, -2, "stop"))

    another_seed = Comparison(0.05)
    for _ in range(3):
        assert not another_seed.fault(answer("b", -1, -2), answer("a", -1, -2), sampled=True)
    assert another_seed.too_many_draws_parted()


def test_tokens_may_trade_the_last_listed_place():
    one, other = (Place("z", -7, {"a": -1, "b": -2, third: -3, "z": -7}) for third in "cd")
    assert distance(one, other) == 0
    assert distance(one, replace(other, likeliest={**other.likeliest, "d": -2.5})) == 0.5


def test_a_reply_that_lost_a_piece_is_no_answer(subject, sample):
    call = next(call for call in sample.solos if call.kind == "completion")
    with subject.serve() as server:
        fields = {"stream": True, "stream_options": {"include_usage": True}}
        events = server.post(call.path, call.body | fields).content.split(b"\n\n")
    assert read_answer(b"\n\n".join(events)) == sample.solos[call]
    for lost in range(len(events) - 1):
        with pytest.raises(ValueError):
            read_answer(b"\n\n".join(events[:lost] + events[lost + 1 :]))


def test_open_streams_are_seen_as_held_pages_and_descriptors(subject):
    with subject.serve(*streams.FLAGS, env=streams.ENVIRONMENT) as server:
        assert vitals.work_left(server) == {}
        before = vitals.settled_handles(server.process.pid)
        with streams.open_streams(server, 300):
            seconds = [streams.health_seconds(server)]
            wait_for(lambda: vitals.work_left(server, 0).keys() == set(vitals.WORK))
            rest = Rest(1, vitals.work_left(server, 0), Handles.of(server.process.pid), 0, None)
        assert vitals.work_left(server) == {}
    assert rest.work_left["server_load"] == 300
    assert checks.pages([rest]).faults
    assert checks.handles(before, rest.handles).faults == ["descriptors grew"]
    assert checks.health(301, 300, seconds).faults


def test_growth_lateness_and_wrong_refusals_fail(subject, host, sample):
    def rests(mib):
        return [Rest(2000 * i, {}, Handles(8, 30, 0), each, each) for i, each in enumerate(mib, 1)]

    assert not failed(checks.memory(rests([50, 80, 81, 82])))
    assert failed(checks.memory(rests([50, 55, 60, 65]))) == {"resident memory", "GPU memory"}
    assert checks.handles(Handles(8, 30, 1), Handles(8, 30, 1)).faults
    assert checks.handles(Handles(8, 30, 0), Handles(8, 31, 0)).faults
    assert checks.health(5, 5, [0.001, 1.5]).faults and not checks.health(5, 5, [0.001]).faults

    bad = sample.calls[3]
    wrong = [replace(bad, status=422), replace(bad, words="no such words")]
    with subject.serve() as server:
        outcomes = asyncio.run(play_together(server, host, [bad, *wrong], 1))
    refused, abandoned = checks.others(outcomes, Counter())
    assert len(refused.faults) == 2 and abandoned.faults


def test_the_growth_program_sees_what_is_quadratic(bin_folder, monkeypatch, capsys):
    """The prompt's length stands in for the time, so that no clock is judged."""
    measure = growth.measure

    def squared(program, model, row, size, repeats):
        cost = measure(program, model, row, size // 100, repeats)
        assert cost.cpu_seconds > 0
        return replace(cost, cpu_seconds=size**2, peak_mib=size)

    monkeypatch.setattr(growth, "measure", squared)
    words = ["--bin", str(bin_folder), "--repeats", "1", "--only"]
    assert growth.main([*words, "prompt-attention"]) == 0
    assert growth.main([*words, "prompt"]) == 1
    assert "FASTER THAN THE JOB" in capsys.readouterr().out


def test_the_refusal_program_sees_a_costly_or_a_wrong_refusal(bin_folder, monkeypatch, capsys):
    monkeypatch.setattr(refusals, "MOST_SECONDS", float("inf"))  # So that no clock is judged.
    words = ["--bin", str(bin_folder), "--repeats", "1", "--only", "pixels", "declared"]
    assert refusals.main(words) == 0
    monkeypatch.setattr(refusals, "MOST_SECONDS", 0)
    assert refusals.main(words) == 1
    assert capsys.readouterr().out.count("TOO COSTLY") == 2
    monkeypatch.setattr(refusals, "bitmap", lambda side: {"type": "unheard of"})
    with pytest.raises(RuntimeError, match="expected a 4xx that names VLLM_MAX_IMAGE_PIXELS"):
        refusals.main(words)
