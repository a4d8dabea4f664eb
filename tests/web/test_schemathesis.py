"""schemathesis sends what /openapi.json allows and what it forbids, and checks every answer."""

import subprocess
import sys

# A valid body may still be refused for its values, such as a prompt past the context; and a field
# that a route does not use for the body's kind is not read.
UNFIT_CHECKS = "positive_data_acceptance,negative_data_rejection"


def test_the_server_keeps_to_its_description(serve, checkpoint, tmp_path):
    flags = [
        *("--api-key", "key", "--max-model-len", 64, "--enable-tokenizer-info-endpoint"),
        *("--allowed-media-domains", "/"),  # No host has this name, so nothing is fetched.
    ]
    env = {"VLLM_ENABLE_RESPONSES_API_STORE": "1", "VLLM_SERVER_DEV_MODE": "1"}
    with serve(checkpoint("qwen3_vl"), *flags, env=env | {"VLLM_MAX_N_SEQUENCES": "4"}) as server:
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"),
            *("--url", server.url, "--header", "Authorization: Bearer key", "--seed", "1"),
            *("--checks", "all", "--exclude-checks", UNFIT_CHECKS, "--max-examples", "25"),
            *("--suppress-health-check", "all", "--no-color"),
        ]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        print(run.stdout, run.stderr)
        assert run.returncode == 0
