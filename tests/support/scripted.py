"""Makes a model with random weights say a given text, or make a given call."""

import json


def scripted_flags(tool_parser="hermes", reasoning_parser="qwen3"):
    """Flags under which the text of `saying` is parsed as if the model had chosen it."""
    return [
        *("--enable-auto-tool-choice", "--tool-call-parser", tool_parser),
        *("--reasoning-parser", reasoning_parser),
        *("--structured-outputs-config", '{"enable_in_reasoning": true}'),
    ]


def saying(text):
    """The fields of a request whose output is `text`. It may take a token for every byte."""
    return {"structured_outputs": {"choice": [text]}}


def hermes_call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def only(arguments):
    """A schema that only `arguments` fits: a forced call to a tool with it has no other choice."""
    return {
        "type": "object",
        "properties": {key: {"const": value} for key, value in arguments.items()},
        "required": list(arguments),
        "additionalProperties": False,
    }
