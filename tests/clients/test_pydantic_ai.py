"""pydantic-ai, through its provider for vLLM, and over Responses and Messages."""

import asyncio

import pydantic_ai
import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.vllm import VLLMProvider

from tests.clients import weather

QUESTION = [weather.QUESTION, pydantic_ai.BinaryContent(weather.PICTURE, media_type="image/png")]
PROTOCOLS = {
    "chat": (OpenAIChatModel, VLLMProvider, "/v1"),
    "responses": (OpenAIResponsesModel, OpenAIProvider, "/v1"),
    "messages": (AnthropicModel, AnthropicProvider, ""),
}


@pytest.fixture(params=PROTOCOLS)
def model(request, agent_server):
    kind, provider, path = PROTOCOLS[request.param]
    return kind("tiny", provider=provider(base_url=agent_server.url + path, api_key="unused"))


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_calls_its_tool_and_answers(agent_server, model, stream):
    logged, calls = len(agent_server.log()), []
    agent = pydantic_ai.Agent(
        model,
        instructions=weather.RULES,
        model_settings=lambda _: {"extra_body": weather.REPLY if calls else weather.CALL},
    )

    @agent.tool_plain
    def get_weather(city: str, days: int) -> str:
        """Looks up a forecast."""
        calls.append((city, days))
        return weather.RESULT

    async def run():
        if not stream:
            result = await agent.run(QUESTION)
            return result.output, result.all_messages()
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output(), result.all_messages()

    output, messages = asyncio.run(run())
    assert (calls, output) == ([("Tromsø", 3)], weather.ANSWER)
    thinking = messages[1].parts[0]  # The client keeps Responses' full reasoning apart.
    assert (thinking.content or thinking.provider_details["raw_content"][0]) == weather.THOUGHT
    weather.check_history(agent_server, logged)


@pytest.mark.parametrize("mode", [pydantic_ai.ToolOutput, pydantic_ai.NativeOutput])
def test_an_output_type_is_filled_in_at_the_first_try(model, mode):
    if mode is pydantic_ai.NativeOutput and isinstance(model, AnthropicModel):
        pytest.skip("the client allows it only for the names of Anthropic's models")
    settings = {"parallel_tool_calls": False}
    agent = pydantic_ai.Agent(
        model, output_type=mode(weather.Forecast), retries=0, model_settings=settings
    )
    assert isinstance(asyncio.run(agent.run(QUESTION)).output, weather.Forecast)
