"""LiteLLM, through its providers for vLLM, OpenAI and Anthropic."""

import json

import litellm
import pytest

from tests.clients import weather
from tests.server.api.helpers import data_url
from tests.server.api.outputs import tool

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}}
TOOLS = [tool("get_weather", {"type": "object", "properties": PROPERTIES})]
PARTS = [
    {"type": "text", "text": weather.QUESTION},
    {"type": "image_url", "image_url": {"url": data_url(weather.PICTURE)}},
]
QUESTION = [{"role": "system", "content": weather.RULES}, {"role": "user", "content": PARTS}]


def target_of(server, provider):
    base = server.url + ("" if provider == "anthropic" else "/v1")
    return {"model": f"{provider}/tiny", "api_base": base, "api_key": "unused"}


@pytest.fixture(params=["hosted_vllm", "openai", "anthropic"])
def target(request, agent_server):
    return target_of(agent_server, request.param)


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_goes_back_with_its_result(agent_server, target, stream):
    def ask(messages, script):
        reply = litellm.completion(
            **target, messages=messages, tools=TOOLS, stream=stream, **script
        )
        return (litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0]

    logged = len(agent_server.log())
    first = ask(QUESTION, weather.CALL)
    (call,) = first.message.tool_calls
    assert (first.finish_reason, first.message.reasoning_content) == ("tool_calls", weather.THOUGHT)
    assert json.loads(call.function.arguments) == {"city": "Tromsø", "days": 3}
    result = {"role": "tool", "tool_call_id": call.id, "content": weather.RESULT}
    assert ask([*QUESTION, first.message, result], weather.REPLY).message.content == weather.ANSWER
    weather.check_history(agent_server, logged)


def test_a_response_format_is_filled_in(target):
    reply = litellm.completion(**target, messages=QUESTION, response_format=weather.Forecast)
    weather.Forecast.model_validate_json(reply.choices[0].message.content)


def test_too_long_a_prompt_is_known_as_such(target):
    """LiteLLM's routers fall back to a larger model on this error, which it tells by its words."""
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(**target, messages=[{"role": "user", "content": "7" * 5000}])


def test_responses_and_completions(agent_server):
    target = target_of(agent_server, "hosted_vllm")
    reply = litellm.responses(**target, input="Hello", extra_body=weather.REPLY)
    assert reply.output_text == weather.ANSWER
    reply = litellm.text_completion(**target, prompt="Once", max_tokens=5, ignore_eos=True)
    assert reply.usage.completion_tokens == 5
