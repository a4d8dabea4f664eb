"""The conversation that each agent library holds: a question with a picture, a call, an answer."""

import datetime
import re
from typing import Literal

import pydantic

from tests.server.api.helpers import png
from tests.support.scripted import saying
from tests.support.traffic import wait_for

RULES = "Answer briefly."
QUESTION = "How is the weather in this picture?"
PICTURE = png(3, (64, 64))
THOUGHT = "I should look it up."
RESULT = "Sleet and 2 degrees"
ANSWER = "It is sleeting in Tromsø."
CALL = saying(
    f"<think>\n{THOUGHT}\n</think>\n\n<tool_call>\n<function=get_weather>\n"
    "<parameter=city>\nTromsø\n</parameter>\n<parameter=days>\n3\n</parameter>\n"
    "</function>\n</tool_call>"
)
REPLY = saying(f"<think>\nNow I know.\n</think>\n\n{ANSWER}")


class Forecast(pydantic.BaseModel):
    """Random weights fill it in, so every field is bounded."""

    sky: Literal["clear", "cloudy"]
    degrees: int = pydantic.Field(ge=-9, le=9)
    day: datetime.date
    windy: bool | None


def check_history(server, logged):
    """The last prompt logged after `logged` characters has the whole exchange, in order."""
    wait_for(lambda: RESULT in server.log()[logged:])
    prompt = next(line for line in server.log()[logged:].splitlines() if RESULT in line)
    parts = [RULES, QUESTION, "<|image_pad|>", "<function=get_weather>", "Tromsø", RESULT]
    assert re.search(".*".join(map(re.escape, parts)), prompt), prompt
