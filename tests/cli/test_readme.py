"""The README's examples, run as pasted but for the port."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

README = (Path(__file__).resolve().parents[2] / "README.md").read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="one example needs curl")
def test_the_examples_work_as_pasted(serve):
    model = re.search(r"make serve +# (\S+)", README)[1]
    tip = re.search(r"ARGS='(--mm-processor-kwargs.*?)'", README)[1].split()
    greedy = ("--override-generation-config", '{"temperature": 0}')
    with serve(model, *tip, *greedy) as server:

        def run(interpreter, opening):
            example = re.search(rf"```\w+\n({opening}.*?)```", README, re.DOTALL)[1]
            command = [interpreter, "-c", example.replace("http://localhost:8000", server.url)]
            return subprocess.run(command, check=True, capture_output=True, text=True).stdout

        assert "Paris" in json.loads(run("sh", "curl "))["choices"][0]["message"]["content"]
        assert "red" in run(sys.executable, "from openai").lower()
