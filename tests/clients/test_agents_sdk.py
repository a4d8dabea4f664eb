"""The OpenAI Agents SDK, over Responses and over chat completions."""

import asyncio

import agents
import openai
import pytest

from tests.clients import weather
from tests.server.api.helpers import data_url

QUESTION = [
    {
        "role": "user",
        "content": [
            {"type": "input_text", "text": weather.QUESTION},
            {"type": "input_image", "image_url": data_url(weather.PICTURE), "detail": "auto"},
        ],
    }
]


def model_of(server, kind=agents.OpenAIResponsesModel):
    return kind("tiny", openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused"))


@pytest.fixture(params=[agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def model(request, agent_server):
    return model_of(agent_server, request.param)


def weather_agent(model, calls):
    @agents.function_tool
    def get_weather(city: str, days: int) -> str:
        """Looks up a forecast."""
        calls.append((city, days))
        agent.model_settings.extra_body = weather.REPLY
        return weather.RESULT

    settings = agents.ModelSettings(extra_body=weather.CALL)
    agent = agents.Agent(
        "Weather",
        instructions=weather.RULES,
        model=model,
        tools=[get_weather],
        model_settings=settings,
    )
    return agent


def run(agent, question, stream=False, **options):
    async def streamed():
        result = agents.Runner.run_streamed(agent, question, **options)
        events = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert "".join(deltas) == result.final_output
        return result

    return asyncio.run(streamed() if stream else agents.Runner.run(agent, question, **options))


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_calls_its_tool_and_answers(agent_server, model, stream):
    logged, calls = len(agent_server.log()), []
    result = run(weather_agent(model, calls), QUESTION, stream)
    assert (calls, result.final_output) == ([("Tromsø", 3)], weather.ANSWER)
    assert isinstance(result.new_items[0], agents.ReasoningItem)
    weather.check_history(agent_server, logged)


def test_an_agent_leaves_its_history_to_the_server(agent_server):
    logged = len(agent_server.log())
    agent = weather_agent(model_of(agent_server), [])
    assert run(agent, QUESTION, auto_previous_response_id=True).final_output == weather.ANSWER
    weather.check_history(agent_server, logged)


def test_an_output_type_is_filled_in(model):
    agent = agents.Agent("Weather", model=model, output_type=weather.Forecast)
    assert isinstance(run(agent, QUESTION).final_output, weather.Forecast)


def test_an_agent_hands_off(model):
    second = agents.Agent(
        "Second", model=model, model_settings=agents.ModelSettings(extra_body=weather.REPLY)
    )
    settings = agents.ModelSettings(tool_choice="required", parallel_tool_calls=False)
    first = agents.Agent("First", model=model, handoffs=[second], model_settings=settings)
    result = run(first, "Hello")
    assert (result.last_agent, result.final_output) == (second, weather.ANSWER)
