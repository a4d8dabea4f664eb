"""What a chat template leaves out is reworded or refused, as it is by the server."""

import pytest

from tests.python.helpers import GREEDY

TEMPLATE = "{% for m in messages if m.role in ['system', 'user'] %}[{{ m.content }}]{% endfor %}"


def test_text_reaches_the_prompt_or_is_named(llm):
    def prompt(role, **settings):
        messages = [{"role": role, "content": "a"}]
        [output] = llm.chat(messages, GREEDY, use_tqdm=False, chat_template=TEMPLATE, **settings)
        return output.prompt

    assert prompt("tool") == "[<tool_response>\na\n</tool_response>]"
    tools = [{"function": {"name": "f"}}]
    assert prompt("user", tools=tools) == '[Tools:\n{"function":{"name":"f"}}][a]'
    with pytest.raises(ValueError, match=r"messages\[0\]: the chat template leaves out"):
        prompt("narrator")
