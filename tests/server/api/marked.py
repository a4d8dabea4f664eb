"""Seeded requests in each protocol, in which every text that a model must read is a unique mark."""

import base64
import json
import re

from tests.server.api.helpers import data_url, png

MARK = re.compile(r"mk\d+x")
PICTURE = png(1, (32, 32))
# Text that templates look for, or escape.
AROUND = ["{}", "{}", " {}\n", '"{}" <é>', "<tool_response>{}", "{} <think>a</think> b"]


class Marked:
    """Each method that is named for a protocol draws a body."""

    def __init__(self, rng, sees):
        self.rng = rng
        self.sees = sees
        self.count = 0

    def word(self):
        self.count += 1
        return f"mk{self.count}x"

    def text(self, role="user"):
        # An assistant's text before a lone closing tag is its past reasoning.
        quoting = "why</think>{} </think> b" if role == "assistant" else "{} </think> b"
        return self.rng.choice([*AROUND, quoting]).format(self.word())

    def sometimes(self, chance=0.3, **members):
        return {key: make() for key, make in members.items() if self.rng.random() < chance}

    def content(self, role, text_part, image_part):
        if self.rng.random() < 0.5:
            return self.text(role)
        parts = [text_part(self.text(role)) for _ in range(self.rng.randint(1, 3))]
        if self.sees and image_part and self.rng.random() < 0.15:
            parts.insert(self.rng.randint(0, len(parts)), image_part)
        return parts

    def roles(self, *others):
        """Mostly an ordinary exchange. "call" is an assistant's turn with calls and results."""
        roles = ["system"] * self.rng.randint(0, 1) + ["user"]
        for _ in range(self.rng.randint(0, 2)):
            roles += self.rng.choice(
                [["assistant", "user"], ["call"], ["call", "assistant", "user"]]
            )
        if self.rng.random() < 0.4:
            roles.insert(self.rng.randint(0, len(roles)), self.rng.choice(others))
        return roles

    def function(self, schema_key):
        choice = {"type": "string", "description": self.text(), "enum": [self.word()]}
        nested = {"anyOf": [{"type": "string", "description": self.text()}]}
        properties = {self.word(): self.rng.choice([choice, choice, nested])}
        schema = {"type": "object", "properties": properties}
        return {"name": self.word(), "description": self.text(), schema_key: schema}

    def arguments(self):
        return {self.word(): self.rng.choice([self.text(), [{self.word(): self.text()}], 1])}

    def chat(self):
        image = {"type": "image_url", "image_url": {"url": data_url(PICTURE)}}

        def part(text):
            kind = self.rng.choice(["text", "text", "refusal"])
            return {"type": kind, kind: text}

        def message(role):
            members = {"role": role, "content": self.content(role, part, image)}
            if role == "assistant":
                members |= self.sometimes(refusal=self.word, content=lambda: None)
            return members | self.sometimes(0.15, name=self.word)

        messages = []
        for role in self.roles("system", "developer", "tool", "narrator", "assistant", "user"):
            if role != "call":
                messages.append(message(role))
                continue
            function = {"name": self.word(), "arguments": json.dumps(self.arguments())}
            if self.rng.random() < 0.2:
                messages += [
                    message("assistant") | {"function_call": function},
                    message("function"),
                ]
            else:
                calls = [{"id": "1", "type": "function", "function": function}]
                messages.append(message("assistant") | {"tool_calls": calls})
                messages.append(message("tool") | {"tool_call_id": "1"})
        return {"messages": messages, "tool_choice": "none"} | self.sometimes(
            tools=lambda: [{"type": "function", "function": self.function("parameters")}],
            documents=lambda: [{"title": self.word(), "text": self.text()}],
        )

    def responses(self):
        image = {"type": "input_image", "image_url": data_url(PICTURE)}

        def content(role):
            def part(text):
                kind = self.rng.choice(["input_text", "output_text", "refusal"])
                return {"type": kind, "refusal" if kind == "refusal" else "text": text}

            return self.content(role, part, image)

        items = []
        for role in self.roles("system", "developer", "assistant", "user"):
            if role != "call":
                items.append({"role": role, "content": content(role)})
                continue
            call = {"name": self.word(), "arguments": json.dumps(self.arguments())}
            items.append({"type": "function_call", "call_id": "1", **call})
            if self.rng.random() < 0.5:
                items.append({"role": "assistant", "content": content("assistant")})
            items.append(
                {"type": "function_call_output", "call_id": "1", "output": content("tool")}
            )
        return {"input": items, "tool_choice": "none"} | self.sometimes(
            instructions=self.text,
            tools=lambda: [{"type": "function", **self.function("parameters")}],
        )

    def messages(self):
        source = {"type": "base64", "data": base64.b64encode(PICTURE).decode()}

        def block(text):
            return {"type": "text", "text": text}

        def content(role):
            image = {"type": "image", "source": source} if role in ("user", "tool") else None
            return self.content(role, block, image)

        def tools():
            examples = self.sometimes(input_examples=lambda: [self.arguments()])
            return [self.function("input_schema") | examples]

        messages = []
        for role in self.roles("system", "assistant", "user"):
            if role != "call":
                messages.append({"role": role, "content": content(role)})
                continue
            use = {"type": "tool_use", "id": "1", "name": self.word(), "input": self.arguments()}
            result = {"type": "tool_result", "tool_use_id": "1", "content": content("tool")}
            messages += [
                {"role": "assistant", "content": [block(self.text("assistant")), use]},
                {"role": "user", "content": [result, block(self.text())][: self.rng.randint(1, 2)]},
            ]
        return {"messages": messages, "tool_choice": {"type": "none"}} | self.sometimes(
            system=lambda: content("system"), tools=tools
        )
