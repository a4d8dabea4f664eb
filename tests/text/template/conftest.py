"""Drives template_probe, and renders the same input with transformers."""

import json
import subprocess

import pytest


class Probe:
    def __init__(self, process, empty_folder):
        self._process = process
        self._empty_folder = empty_folder

    def run(self, renders=(), *, source=None, folder=None, markers=()):
        job = {
            "folder": str(folder or self._empty_folder),
            "source": source,
            "markers": list(markers),
            "renders": list(renders),
        }
        self._process.stdin.write(json.dumps(job).encode() + b"\n")
        self._process.stdin.flush()
        return json.loads(self._process.stdout.readline())

    def render(self, source=None, variables=None, **where):
        """Has `text` and `sites`, or the `error` of loading or rendering."""
        answer = self.run([{"variables": variables or {}}], source=source, **where)
        return answer["renders"][0] if "renders" in answer else answer


@pytest.fixture(scope="module")
def probe(bin_folder, tmp_path_factory):
    command = [bin_folder / "template_probe"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Probe(process, tmp_path_factory.mktemp("empty"))


@pytest.fixture(scope="session")
def oracle():
    """Gives the text that transformers renders, or None where it raises."""
    from transformers.utils.chat_template_utils import render_jinja_template

    def render(source, variables, continue_final_message=False):
        rest = dict(variables)
        try:
            texts, _ = render_jinja_template(
                [rest.pop("messages", [])],
                chat_template=source,
                continue_final_message=continue_final_message,
                **rest,
            )
        except Exception:
            return None
        return texts[0]

    return render
