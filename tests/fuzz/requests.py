"""Seeds for request_fuzzer: between them they hold nearly every field of every protocol."""

import base64
import json
import tempfile
from pathlib import Path

from tests.media.image import files
from tools.families import recipes

CHAT, COMPLETIONS, RESPONSES, MESSAGES, COUNT_TOKENS, TOKENIZE, DETOKENIZE, INVOCATIONS = range(8)
BATCH, INPUT_TOKENS, EMBEDDINGS, SCORE, RERANK = range(8, 13)

PNG = base64.b64encode(files.save(files.picture("L", (2, 2)), "PNG")).decode()
IMAGE = f"data:image/png;base64,{PNG}"
FRAMES = f"data:video/jpeg;base64,{PNG},{PNG}"
SCHEMA = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/a"}, "b": {"anyOf": [{"enum": [1]}, {"type": "null"}]}},
    "required": ["a"],
    "$defs": {"a": {"type": "integer", "minimum": 1}},
}
TOOL = {"name": "f", "description": "d", "parameters": SCHEMA, "strict": False}
HELLO = [{"role": "user", "content": "Hi"}]

SHARED_FIELDS = [
    {"model": "m", "user": "u", "request_id": "r", "cache_salt": "s", "priority": 1, "seed": 7},
    {"temperature": 0.5, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "n": 2, "max_tokens": 4},
    {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "presence_penalty": 0.1},
    {"stop": ["a", "bc"], "stop_token_ids": [3], "include_stop_str_in_output": True},
    {"logit_bias": {"7": 1}, "allowed_token_ids": [4, 5], "min_tokens": 1, "ignore_eos": True},
    {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}},
    {"echo": True, "prompt_logprobs": 1, "return_token_ids": True, "skip_special_tokens": False},
    {"truncate_prompt_tokens": 3, "truncation_side": "right", "add_special_tokens": True},
    {"repetition_detection": {"max_pattern_size": 2, "min_pattern_size": 1, "min_count": 2}},
    {"thinking_token_budget": 2, "stream_interval": 2, "detokenize": True, "best_of": 1},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
    {"structured_outputs": {"choice": ["a", "b"], "disable_any_whitespace": True}},
    {"structured_outputs": {"regex": "[a-c]+x?"}},
    {"guided_grammar": 'root ::= "a" root | [0-9]'},
]


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def chat_bodies():
    yield from ({"messages": HELLO} | fields for fields in SHARED_FIELDS)
    yield {"messages": HELLO, "logprobs": True, "top_logprobs": 2, "max_completion_tokens": 3}
    yield {"messages": HELLO, "continue_final_message": True, "add_generation_prompt": False}
    yield {"messages": HELLO, "chat_template_kwargs": {"a": 1}, "documents": [{"text": "t"}]}
    yield {"messages": HELLO, "reasoning_effort": "low", "include_reasoning": False}
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    history = [
        {"role": "developer", "content": ["a", {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": None, "reasoning": "r", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "1"},
    ]
    for choice in ("auto", "required", {"type": "function", "function": {"name": "f"}}):
        tools = {"tools": [{"type": "function", "function": TOOL}], "tool_choice": choice}
        yield {"messages": history, "parallel_tool_calls": False} | tools
    yield {
        "messages": user({"type": "image_url", "image_url": {"url": IMAGE}, "uuid": "u"}),
        "mm_processor_kwargs": {"min_pixels": 1024, "max_pixels": 4096},
        "media_io_kwargs": {"image": {"rgba_background_color": [1, 2, 3]}},
    }
    yield {
        "messages": user({"type": "video", "video": FRAMES}),
        "mm_processor_kwargs": {"fps": [2], "do_resize": True, "resample": 2, "image_mean": [0.5]},
    }
    clip = {"fps": 2, "frames_indices": [0, 3], "total_num_frames": 4, "duration": 2}
    for video, processor in [(clip, {}), ({"num_frames": 2}, {"fps": 1, "do_sample_frames": True})]:
        yield {
            "messages": user({"type": "video_url", "video_url": {"url": FRAMES}}),
            "mm_processor_kwargs": processor
            | {"size": {"shortest_edge": 2048, "longest_edge": 8192}},
            "media_io_kwargs": {"video": video},
        }


def responses_bodies():
    yield {"input": "Hi", "instructions": "i", "max_output_tokens": 3, "stream": True}
    yield {"input": "Hi", "include": ["message.output_text.logprobs"], "top_logprobs": 1}
    yield {"input": "Hi", "truncation": "auto", "reasoning": {"effort": "low"}, "metadata": {}}
    yield {"input": "Hi", "text": {"format": {"type": "json_schema", "schema": SCHEMA}}}
    yield {"input": user({"type": "input_image", "image_url": IMAGE}), "store": False}
    yield {"input": [*HELLO, {"role": "assistant", "content": "a", "status": "incomplete"}]}
    yield {
        "input": [
            {"type": "reasoning", "summary": [{"text": "r"}]},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "1"},
        ],
        "tools": [{"type": "function"} | TOOL],
        "tool_choice": {"type": "function", "name": "f"},
    }
    custom = {"type": "custom", "name": "c", "format": {"type": "text"}}
    group = {"type": "namespace", "name": "n", "description": "d", "tools": [custom]}
    yield {
        "input": [
            {
                "type": "custom_tool_call",
                "call_id": "c",
                "namespace": "n",
                "name": "c",
                "input": "i",
            },
            {"type": "custom_tool_call_output", "call_id": "c", "output": "1"},
            {"type": "function_call", "call_id": "d", "name": "f", "arguments": '{"a": [1, "b'},
            {"type": "tool_search_output", "tools": [{"type": "function"} | TOOL]},
        ],
        "tools": [group, {"type": "tool_search", "execution": "client"}, {"type": "web_search"}],
        "tool_choice": {"type": "custom", "name": "c"},
    }


def messages_bodies():
    tool = {"type": "tool_definition", "definition": {"name": "f", "input_schema": SCHEMA}}
    yield {
        "messages": [
            *HELLO,
            {"role": "system", "content": [{"type": "tool_addition", "tool": tool}]},
        ]
    }
    yield {"messages": HELLO, "system": [{"type": "text", "text": "s"}], "stream": True}
    yield {"messages": [*HELLO, {"role": "assistant", "content": "a"}], "stop_sequences": ["s"]}
    yield {"messages": HELLO, "thinking": {"type": "enabled", "budget_tokens": 2}}
    yield {"messages": HELLO, "output_config": {"effort": "low", "format": {"schema": SCHEMA}}}
    image = {"type": "image", "source": {"type": "base64", "data": PNG}}
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}
    yield {
        "messages": [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "t"}, use]},
            *user({"type": "tool_result", "tool_use_id": "c", "content": [image]}),
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
    }


def pooling_bodies():
    shown = {"content": [{"type": "text", "text": "Grüße"}, {"image_url": IMAGE}]}
    templated = "<|im_start|>user\nHi there<|im_end|>\n"
    cut = {"truncate_prompt_tokens": 200, "truncation_side": "left", "return_token_ids": True}
    pair = {"documents": ["ba du " * 60, shown], "max_tokens_per_doc": 150, "instruction": "Find"}
    return {
        EMBEDDINGS: [
            {"input": ["Hi", [1, 2], shown, templated], "dimensions": 2, **cut},
            {"messages": [HELLO], "encoding_format": "base64", "embed_dtype": "float16"},
        ],
        SCORE: [{"queries": ["a", shown], "use_activation": False, **pair, **cut}],
        RERANK: [
            {"query": shown, "top_n": 1, **pair, **cut},
            {"query": templated, "documents": {"text": templated}, **cut},
        ],
    }


def bodies():
    prompts = ["Hi", ["a", "b"], [1, 2], [[1], [2]]]
    routes = {
        CHAT: chat_bodies(),
        COMPLETIONS: [
            {"prompt": prompts[i % len(prompts)], "logprobs": 1} | fields
            for i, fields in enumerate(SHARED_FIELDS)
        ],
        RESPONSES: responses_bodies(),
        MESSAGES: [body | {"max_tokens": 4} for body in messages_bodies()],
        COUNT_TOKENS: [{"messages": HELLO}],
        TOKENIZE: [{"prompt": "Hi", "return_token_strs": True}, {"messages": HELLO}],
        DETOKENIZE: [{"tokens": [1, 200]}],
        INVOCATIONS: [{"prompt": "Hi"}],
        BATCH: [{"messages": [HELLO, HELLO], "return_media": {"pictures": True}}],
        INPUT_TOKENS: [{"input": "Hi"}],
        **pooling_bodies(),
    }
    return [
        f"{chr(ord('0') + route)}{json.dumps(body)}"
        for route, some in routes.items()
        for body in some
    ]


def model():
    with tempfile.TemporaryDirectory() as folder:
        recipes()["qwen3_vl"].write_without_weights(Path(folder))
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
