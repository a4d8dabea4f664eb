"""deploy/kubernetes.yaml, held against a server that is started as its pod would be."""

import re
from pathlib import Path

import pytest
import yaml

from tests.support.traffic import COMPLETIONS, ENDLESS, SHORT, open_stream, wait_for

ROOT = Path(__file__).resolve().parents[2]
DEPLOYMENT, SERVICE = yaml.safe_load_all((ROOT / "deploy" / "kubernetes.yaml").read_text())
TEMPLATE = DEPLOYMENT["spec"]["template"]
POD = TEMPLATE["spec"]
(CONTAINER,) = POD["containers"]
COMMAND, _, *WORDS = CONTAINER["args"]
FLAGS = dict(word.split("=") for word in WORDS)


def service_links(name):
    """The variables that Kubernetes gives every pod for a Service of this name."""
    address, port = "127.0.0.1", 8000
    values = {
        "SERVICE_HOST": address,
        "SERVICE_PORT": port,
        "SERVICE_PORT_HTTP": port,
        "PORT": f"tcp://{address}:{port}",
        f"PORT_{port}_TCP": f"tcp://{address}:{port}",
        f"PORT_{port}_TCP_PROTO": "tcp",
        f"PORT_{port}_TCP_PORT": port,
        f"PORT_{port}_TCP_ADDR": address,
    }
    return {f"{name.upper()}_{key}": str(value) for key, value in values.items()}


@pytest.fixture
def pod(serve, checkpoint):
    secrets = {each["name"]: "secret" for each in CONTAINER["env"]}
    links = service_links(SERVICE["metadata"]["name"]) | service_links("vllm")
    flags = [word for word in WORDS if not word.startswith(("--host=", "--port="))]
    assert COMMAND == "serve"
    with serve(checkpoint("qwen3_vl"), *flags, env=secrets | links) as server:
        yield server


def test_the_probes_need_no_key_and_a_signal_starts_the_drain(pod):
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert pod.http.get(CONTAINER[probe]["httpGet"]["path"]).status_code == 200
    assert pod.post(COMPLETIONS, SHORT).status_code == 401

    pod.http.headers["Authorization"] = "Bearer secret"
    with open_stream(pod, ENDLESS):
        pod.process.terminate()
        wait_for(lambda: f"waiting up to {FLAGS['--shutdown-timeout']} s" in pod.log())
    assert pod.process.wait(60) == 0


def test_the_service_and_the_probes_reach_the_port():
    ports = {each["name"]: each["containerPort"] for each in CONTAINER["ports"]}
    targets = [value["httpGet"]["port"] for key, value in CONTAINER.items() if "Probe" in key]
    targets += [each["targetPort"] for each in SERVICE["spec"]["ports"]]
    assert {ports[name] for name in targets} == {int(FLAGS["--port"])}
    for selector in (SERVICE["spec"]["selector"], DEPLOYMENT["spec"]["selector"]["matchLabels"]):
        assert selector.items() <= TEMPLATE["metadata"]["labels"].items()


def test_the_pod_and_the_image_listen_on_every_interface():
    assert FLAGS["--host"] == "::"
    assert re.search(r"FOVEAL_HOST=(\S+)", (ROOT / "Dockerfile").read_text())[1] == "::"


def test_the_grace_period_covers_the_pause_and_the_drain():
    _, pause = CONTAINER["lifecycle"]["preStop"]["exec"]["command"]
    assert POD["terminationGracePeriodSeconds"] >= int(pause) + int(FLAGS["--shutdown-timeout"]) + 5


def test_the_user_and_the_cache_are_those_of_the_image():
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert "\nUSER {runAsUser}:{runAsGroup}\n".format(**POD["securityContext"]) in dockerfile
    cache = Path(re.search(r"HF_HOME=(\S+)", dockerfile)[1])
    (mount,) = (
        each for each in CONTAINER["volumeMounts"] if cache.is_relative_to(each["mountPath"])
    )
    assert mount["name"] in [volume["name"] for volume in POD["volumes"]]
