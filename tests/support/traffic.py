"""Known traffic for a server, and what /metrics makes of it."""

import contextlib
import os
import time

from prometheus_client.parser import text_string_to_metric_families

PATIENCE_SECONDS = 600 if "FOVEAL_SANITIZER" in os.environ else 60
COMPLETIONS = "/v1/completions"
PROMPT = list(range(100, 140))
SHORT = {"prompt": PROMPT, "max_tokens": 5, "ignore_eos": True}
# More tokens than a test lasts for.
ENDLESS = {"prompt": PROMPT, "max_tokens": 900, "n": 2000, "ignore_eos": True}


def wait_for(condition):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


@contextlib.contextmanager
def open_stream(server, request):
    """The lines of an admitted stream. Leaving the block hangs up."""
    with server.http.stream("POST", COMPLETIONS, json={**request, "stream": True}) as response:
        assert response.status_code == 200, response.read()
        yield response.iter_lines()


def read_samples(server, http=False):
    """The engine's series, or else the transport's."""
    response = server.http.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain")
    families = text_string_to_metric_families(response.text)
    return [
        sample
        for family in families
        if family.name.startswith("http_") == http
        for sample in family.samples
    ]


def read_metrics(server):
    """By name and own label, such as "request_success_total stop"."""
    values = {}
    for sample in read_samples(server):
        own = [value for key, value in sample.labels.items() if key not in ("model_name", "engine")]
        values[" ".join([sample.name.removeprefix("vllm:"), *own])] = sample.value
    return values


def metrics_once(server, name, value):
    """All metrics, as soon as one has this value."""
    return wait_for(lambda: (values := read_metrics(server))[name] == value and values)


def open_requests(server):
    """Those that the engine has: running or waiting."""
    values = read_metrics(server)
    return values["num_requests_running"] + values["num_requests_waiting"]
