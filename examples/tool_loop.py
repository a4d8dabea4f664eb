"""Lets a served model call a function until it can answer. It needs `pip install openai`.

foveal serve Qwen/Qwen3-VL-2B-Instruct --enable-auto-tool-choice --tool-call-parser hermes
python examples/tool_loop.py "Is it warmer in Oslo or in Rome?"
"""

import argparse
import json
import sys
from typing import Any

from openai import OpenAI

MOST_TURNS = 8
CELSIUS = {"Oslo": 4, "Rome": 17, "Cairo": 26}
TOOLS: Any = [
    {
        "type": "function",
        "function": {
            "name": "get_temperature",
            "description": "The temperature in a city now, in degrees Celsius.",
            "strict": True,
            "parameters": {
                "type": "object",
                "properties": {"city": {"enum": list(CELSIUS)}},
                "required": ["city"],
                "additionalProperties": False,
            },
        },
    }
]

parser = argparse.ArgumentParser(description="Lets a served model call a function.")
parser.add_argument("question")
parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
args = parser.parse_args()

client = OpenAI(base_url=args.url, api_key="unused")
model = client.models.list().data[0].id
messages: list[Any] = [{"role": "user", "content": args.question}]
for turn in range(MOST_TURNS):
    reply = (
        client.chat.completions.create(
            model=model,
            messages=messages,
            tools=TOOLS,
            tool_choice="required" if turn == 0 else "auto",
            parallel_tool_calls=False,
            temperature=0,
            max_tokens=256,
        )
        .choices[0]
        .message
    )
    if not reply.tool_calls:
        print(reply.content)
        break
    messages.append(reply)
    for call in reply.tool_calls:
        assert call.type == "function"
        city = json.loads(call.function.arguments)["city"]
        print(f"{call.function.name}({city}) = {CELSIUS[city]}")
        messages.append({"role": "tool", "tool_call_id": call.id, "content": str(CELSIUS[city])})
else:
    sys.exit(f"No answer after {MOST_TURNS} turns.")
