import pytest

from tests.net.mock_server import LOOPBACK_MEDIA
from tests.server.api.helpers import CONTEXT
from tests.server.api.outputs import THINKING_TEMPLATE, with_tag_tokens
from tests.support.scripted import scripted_flags
from tools.families import qwen3_vl

# Takes content as a string, and shows what it was given. `copies` repeats or drops the messages.
MIRROR_TEMPLATE = (
    "{% for i in range(copies | default(1)) %}"
    "{% if plain %}{{ messages[0].content }}{% else %}"
    "{{ {'messages': messages, 'tools': tools, 'documents': documents, 'mood': mood,"
    " 'prompt': add_generation_prompt, 'effort': reasoning_effort | default(none),"
    " 'thinking': enable_thinking | default(none)} | tojson }}"
    "{% endif %}{% endfor %}."
    "{% if mood == 'cross' %}{{ raise_exception('not today') }}{% endif %}"
)


@pytest.fixture(scope="package")
def server(serve, checkpoint):
    """A vision-language model with its own template."""
    flags = ["--max-model-len", str(CONTEXT), "--served-model-name", "tiny", "alias"]
    with serve(checkpoint("qwen3_vl"), *flags, *LOOPBACK_MEDIA) as running:
        yield running


@pytest.fixture(scope="package")
def mirror(serve, checkpoint):
    """The same model under MIRROR_TEMPLATE, with tight limits on media."""
    flags = [
        *("--max-model-len", "2048"),
        *("--chat-template", MIRROR_TEMPLATE),
        *("--default-chat-template-kwargs", '{"mood": "calm"}'),
        *("--limit-mm-per-prompt", '{"image": 2}'),
        "--no-trust-request-mm-kwargs",
    ]
    with serve(checkpoint("qwen3_vl"), *flags) as running:
        yield running


@pytest.fixture(scope="package")
def narrow(serve, checkpoint):
    """A text model that runs one sequence at a time, so that abandoned work would block it."""
    flags = ["--max-model-len", str(CONTEXT), "--max-num-seqs", "1"]
    with serve(checkpoint("llama"), *flags) as running:
        yield running


@pytest.fixture(scope="package")
def scripted(serve, checkpoint):
    """Parses what it is told to say as Hermes' calls and Qwen's reasoning, and logs its traffic."""
    flags = [
        *scripted_flags(),
        *("--max-model-len", str(4 * CONTEXT), "--chat-template", THINKING_TEMPLATE),
        *("--enable-log-requests", "--enable-log-outputs", "--max-log-len", "40"),
        *("--enable-per-request-metrics", "--exclude-tools-when-tool-choice-none"),
    ]
    with serve(checkpoint("qwen3_vl"), *flags) as running:
        yield running


@pytest.fixture(scope="package")
def thinker_model(checkpoint, tmp_path_factory):
    return with_tag_tokens(checkpoint("qwen3_vl"), tmp_path_factory.mktemp("thinker"))


@pytest.fixture(scope="package")
def thinker(serve, thinker_model):
    """Set up as Qwen3.5 is: its grammars start after the reasoning."""
    flags = [
        *("--max-model-len", str(4 * CONTEXT), "--chat-template", THINKING_TEMPLATE),
        *("--enable-auto-tool-choice", "--tool-call-parser", "qwen3_coder"),
        *("--reasoning-parser", "qwen3"),
        *("--reasoning-config", '{"reasoning_end_str": " Enough.</think>"}'),
    ]
    with serve(thinker_model, *flags) as running:
        yield running


@pytest.fixture(scope="package")
def guarded_dev(serve, checkpoint):
    """In development mode, behind a key, and with a template that drops later system messages."""
    template = qwen3_vl.TEMPLATE.replace(
        "in messages", "in messages[:1] + messages[1:] | rejectattr('role', 'eq', 'system') | list"
    )
    flags = ["--max-model-len", str(CONTEXT), "--api-key", "key", "--chat-template", template]
    with serve(checkpoint("qwen3_vl"), *flags, env={"VLLM_SERVER_DEV_MODE": "1"}) as running:
        running.http.headers["x-api-key"] = "key"
        yield running
