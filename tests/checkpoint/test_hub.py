"""locate_checkpoint against a mock hub, and beside huggingface_hub."""

import fcntl
import json
import os
import pty
import random
import resource
import subprocess
import threading
import time
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

from tests.checkpoint.hub_mock import MODEL, MockHub, etag_of, send_range
from tests.net.mock_server import clean_environment

WEIGHTS = random.Random(0).randbytes(300_000)
SMALL = {"config.json": b"{}", "tokenizer.json": b"[1]", "chat_template.jinja": b""}
FILES = SMALL | {"model.safetensors": WEIGHTS}
BLOB = etag_of("model.safetensors", WEIGHTS)


def index_of(*shards):
    weight_map = {f"tensor{i}": shard for i, shard in enumerate(shards)}
    return {"model.safetensors.index.json": json.dumps({"weight_map": weight_map}).encode()}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


class User:
    """Runs the probe with a home folder of its own."""

    def __init__(self, program, home, hub):
        self.program, self.home = program, home
        self.env = clean_environment(HOME=home, HF_ENDPOINT=hub.url + "/")
        self.cache = home / ".cache/huggingface/hub"
        self.blobs = self.cache / "models--org--name/blobs"

    def start(self, model=MODEL, env=None, popen=None, **options):
        return subprocess.Popen(
            [self.program, model, *(str(x) for pair in options.items() for x in pair)],
            env=self.env | (env or {}),
            cwd=self.home,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | (popen or {}),
        )

    def locate(self, *args, **options):
        return Path(finish(self.start(*args, **options), 0)[0])

    def error(self, *args, **options):
        return finish(self.start(*args, **options), 1)[1]


def finish(process, status):
    output = process.communicate(timeout=120)
    assert process.returncode == status, output
    return output


@pytest.fixture
def hub():
    with MockHub() as server:
        server.push(FILES)
        yield server


@pytest.fixture
def user(bin_folder, tmp_path, hub):
    return User(bin_folder / "hub_probe", tmp_path, hub)


def test_paths_never_reach_the_hub(user, hub):
    (user.home / MODEL).mkdir(parents=True)
    (user.home / "file").touch()
    assert user.locate() == Path(MODEL)
    assert "is a file" in user.error("file")
    for path in ("./absent", "../absent", f"{user.home}/absent", "~/absent", "a/b/c", "a/", ""):
        assert "neither a folder" in user.error(path)
    assert not hub.requests


def test_only_what_is_needed_is_fetched(user, hub):
    shards = {f"model-{i}.safetensors": WEIGHTS[i:] for i in range(11)}
    needed = SMALL | shards | index_of(*shards, "model-0.safetensors")
    spare = ["consolidated.safetensors", "pytorch_model.bin", "onnx/config.json", "../config.json"]
    hub.push(needed | dict.fromkeys(spare, b"spare"))
    assert contents(user.locate(weights=False)) == SMALL
    assert contents(user.locate()) == needed
    assert len(hub.cdn.requests) == len(shards)


def test_a_warm_start_makes_one_request(user, hub):
    folder = user.locate()
    hub.requests.clear()
    assert user.locate() == folder
    assert len(hub.requests) == 1


def test_huggingface_hub_uses_our_download(user, hub):
    folder = user.locate()
    assert snapshot_download(MODEL, cache_dir=user.cache, local_files_only=True) == str(folder)
    assert contents(folder) == FILES
    for name, content in FILES.items():
        assert os.readlink(folder / name) == f"../../blobs/{etag_of(name, content)}"
    report = scan_cache_dir(user.cache)
    assert not report.warnings and [repo.nb_files for repo in report.repos] == [len(FILES)]


def test_we_use_huggingface_hubs_download(user, hub):
    for name in FILES:
        path = hf_hub_download(MODEL, name, cache_dir=user.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert user.locate(env={"HF_HUB_OFFLINE": "1"}) == Path(path).parent
    assert not hub.requests
    assert user.locate() == Path(path).parent
    assert len(hub.requests) == 1


def test_the_real_hub_gives_what_huggingface_hub_gets(bin_folder, tmp_path, trained_model_id):
    command = [bin_folder / "hub_probe", trained_model_id, "download_dir", tmp_path]
    folder = subprocess.check_output([*command, "weights", "False"], text=True)
    ours, theirs = (
        Path(folder, "tokenizer.json"),
        hf_hub_download(trained_model_id, "tokenizer.json"),
    )
    assert ours.read_bytes() == Path(theirs).read_bytes()
    assert os.readlink(ours) == os.readlink(theirs)


def test_the_cache_is_where_the_variables_say(user):
    env = {}
    for name, below in [
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HUB_CACHE", ""),
    ]:
        env[name] = f"~/{name}"
        assert user.locate(env=env).parents[2] == user.home / name / below
    assert user.locate(env=env, download_dir=user.home / "flag").parents[2] == user.home / "flag"


def test_revisions_share_blobs_and_a_branch_follows_its_commit(user, hub):
    first = user.locate().name
    changed = FILES | {"config.json": b"{ }"}
    commit = hub.push(changed, "refs/pr/1")
    for env in ({}, {"HF_HUB_OFFLINE": "true"}):
        for revision in ("refs/pr/1", commit):
            assert contents(user.locate(revision=revision, env=env)) == changed
        assert user.locate(env=env).name == first
    assert hub.push(changed) == user.locate().name
    assert len(hub.cdn.requests) == 1
    assert "no such revision" in user.error(revision="absent")
    assert "not a branch" in user.error(revision="../x")


def test_the_token_goes_to_the_hub_alone(user, hub):
    user.cache.mkdir(parents=True)
    (user.cache.parent / "token").write_text("stored\r\n")
    for token, options in [
        ("stored", {}),
        ("variable", {"env": {"HF_TOKEN": "variable"}}),
        ("flag", {"env": {"HF_TOKEN": "variable"}, "token": "flag"}),
    ]:
        hub.requests.clear()
        user.locate(**options)
        assert {request.headers["Authorization"] for request in hub.requests} == {f"Bearer {token}"}
    assert [request.headers["Authorization"] for request in hub.cdn.requests] == [None]
    assert "secret" not in user.error("org/other", token="secret")
    assert "copy it again" in user.error(token="two\nlines")


@pytest.mark.parametrize(
    ("status", "code", "remedy"),
    [(401, None, "HF_TOKEN"), (404, None, "spelling"), (403, "GatedRepo", "accept its terms")]
    + [(200, None, "check HF_ENDPOINT")],
)
def test_a_refusal_says_what_to_do(user, hub, status, code, remedy):
    hub.answer = lambda request: request.reply(status, b"<html>", {"X-Error-Code": code})
    assert remedy in user.error()
    assert len(hub.requests) == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (SMALL | {"pytorch_model.bin": b"x"}, "safetensors format"),
        ({"model.safetensors": b"x"}, "no config.json"),
        (SMALL | index_of("absent.safetensors"), "lacks absent.safetensors"),
        (SMALL | index_of("../x.safetensors") | {"../x.safetensors": b"x"}, "beside it"),
        (SMALL | index_of(), "weight_map"),
    ],
)
def test_an_unusable_repository_is_named(user, hub, files, cause):
    hub.push(files)
    assert cause in user.error()
    assert not hub.cdn.requests


def test_names_from_the_hub_stay_inside_the_cache(user, hub):
    hub.etag_of = lambda *_: "../../../x"
    assert "unusable ETag" in user.error()
    hub.refs["main"] = "../../../x"
    hub.commits["../../../x"] = FILES
    assert "not a list of files" in user.error()
    assert not list(user.home.iterdir())


@pytest.mark.parametrize("fault", [lambda r: None, lambda r: r.reply(503), lambda r: r.hang()])
def test_a_whole_snapshot_serves_when_the_hub_does_not(user, hub, fault):
    folder = user.locate()
    hub.answer = fault
    assert user.locate() == folder


def test_offline_names_what_is_missing(user):
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "unset HF_HUB_OFFLINE" in user.error(env=offline)
    assert user.locate(weights=False) == user.locate(weights=False, env=offline)
    assert "no model.safetensors" in user.error(env=offline)


def test_a_dropped_connection_resumes_where_it_stopped(user, hub):
    hub.send_large = lambda request, content: send_range(request, content, keep=40_000)
    assert contents(user.locate()) == FILES
    ranges = [request.headers["Range"] for request in hub.cdn.requests]
    assert ranges == [None] + [f"bytes={n}-" for n in range(40_000, 300_000, 40_000)]


@pytest.mark.parametrize("left", [WEIGHTS[:99], WEIGHTS, b"damaged", WEIGHTS + b"x"], ids=len)
@pytest.mark.parametrize("send", [send_range, lambda request, content: request.reply(200, content)])
def test_whatever_an_earlier_run_left_the_result_is_whole(user, hub, left, send):
    hub.send_large = send
    user.blobs.mkdir(parents=True)
    (user.blobs / f"{BLOB}.incomplete").write_bytes(left)
    assert contents(user.locate()) == FILES
    assert not list(user.blobs.glob("*.incomplete"))


def test_what_is_left_of_a_file_without_a_digest_is_not_trusted(user):
    user.blobs.mkdir(parents=True)
    (user.blobs / f"{etag_of('config.json', b'{}')}.incomplete").write_bytes(bytes(2))
    assert contents(user.locate()) == FILES


@pytest.mark.parametrize("sent", [bytes(len(WEIGHTS)), WEIGHTS[:-1], WEIGHTS + b"x"], ids=len)
def test_wrong_bytes_never_enter_the_cache(user, hub, sent):
    hub.send_large = lambda request, _: request.reply(200, sent)
    assert "cannot download org/name" in user.error()
    assert not (user.blobs / BLOB).exists()
    assert not list(user.cache.rglob("model.safetensors"))


def test_a_failed_write_is_reported_and_then_resumed(user, hub):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "--download-dir" in user.error(popen={"preexec_fn": limit, "restore_signals": False})
    assert not (user.blobs / BLOB).exists()
    assert contents(user.locate()) == FILES
    assert hub.cdn.requests[-1].headers["Range"] == "bytes=100000-"


def test_a_terminal_shows_a_bar_and_a_killed_download_resumes(user, hub):
    hub.send_large = lambda request, data: (send_range(request, data, 150_000), request.hang())
    screen, terminal = pty.openpty()
    process = user.start(popen={"stderr": terminal})
    os.close(terminal)
    shown = b""
    while b"] 50%" not in shown:
        shown += os.read(screen, 4096)
    process.kill()
    process.communicate()
    os.close(screen)
    hub.send_large = send_range
    assert contents(user.locate()) == FILES
    assert hub.cdn.requests[-1].headers["Range"] == "bytes=150000-"


def test_two_processes_download_a_file_once(user, hub):
    lock_path = user.cache / f".locks/models--org--name/{BLOB}.lock"
    lock_path.parent.mkdir(parents=True)
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes = [user.start(), user.start()]
        for process in processes:
            assert any("another download of model.safetensors" in line for line in process.stderr)
    for process in processes:
        assert contents(finish(process, 0)[0]) == FILES
    assert len(hub.cdn.requests) == 1


def test_shards_arrive_side_by_side(user, hub):
    shards = {f"{i}.safetensors": WEIGHTS[i:] for i in range(3)}
    hub.push(SMALL | shards | index_of(*shards))
    all_asked = threading.Barrier(len(shards), timeout=20)
    hub.send_large = lambda request, content: (all_asked.wait(), send_range(request, content))
    assert shards.items() <= contents(user.locate()).items()


@pytest.mark.parametrize("headers", [{"Retry-After": 1}, {"RateLimit": '"api"; r=0; t=1'}])
def test_a_rate_limit_is_waited_out(user, hub, headers):
    reopens = time.monotonic() + 1.5
    hub.answer = lambda r: (
        r.reply(429, b"", headers) if time.monotonic() < reopens else hub.route(r)
    )
    folder, log = finish(user.start(), 0)
    assert contents(folder) == FILES
    assert log.count("waiting 2 s") == 1


def test_the_hubs_own_words_and_the_revision_are_named(user, hub):
    hub.answer = lambda r: r.reply(403, b"", {"X-Error-Message": "Access is disabled."})
    assert "Access is disabled." in user.error()
    hub.answer = lambda r: r.reply(404)
    assert "--revision" in user.error(revision="v2")
    hub.answer = lambda r: r.reply(429, b"", {"Retry-After": 86400})
    assert "asks to wait 86400 s" in user.error()


def test_additional_templates_are_fetched(user, hub):
    name = "additional_chat_templates/tool_use.jinja"
    hub.push(FILES | {name: b"tools", "additional_chat_templates/../x.jinja": b"x"})
    assert contents((user.locate() / name).parent) == {"tool_use.jinja": b"tools"}
    assert not scan_cache_dir(user.cache).warnings


def test_the_files_that_tell_a_pooling_model_are_fetched(user, hub):
    names = ["modules.json", "1_Pooling/config.json", "1_LogitScore/config.json"]
    hub.push(FILES | {name: name.encode() for name in names})
    assert [(user.locate() / name).read_text() for name in names] == names


def test_the_implicit_token_can_be_turned_off(user, hub):
    env = {"HF_TOKEN": "variable", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    for options, sent in [({}, None), ({"token": "flag"}, "Bearer flag")]:
        hub.requests.clear()
        user.locate(env=env, **options)
        assert {request.headers["Authorization"] for request in hub.requests} == {sent}


def test_a_snapshot_without_its_tokenizer_is_not_whole(user, hub):
    (user.locate() / "tokenizer.json").unlink()
    assert "no tokenizer.json" in user.error(env={"HF_HUB_OFFLINE": "1"})
    failures = iter([503])
    hub.answer = lambda r: r.reply(503) if next(failures, None) else hub.route(r)
    assert contents(user.locate()) == FILES


def test_an_unknown_architecture_is_refused_before_its_weights_come(user, hub, bin_folder):
    hub.push(FILES | {"config.json": b'{"architectures": ["MambaForCausalLM"]}'})
    command = [bin_folder / "foveal", "serve", MODEL, "--host", "127.0.0.1", "--port", "0"]
    error = subprocess.run(command, env=user.env, capture_output=True, text=True).stderr
    assert "LlamaForCausalLM" in error and "--hf-overrides" in error
    assert not hub.cdn.requests
