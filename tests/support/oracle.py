"""What transformers says of a conversation, and how far a server's answer lies from it.

A conversation is a list of (role, content); content is text, or a list of texts and PIL images.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

from tests.support import gemma4
from tools.checkpoints import DEQUANTIZED
from tools.pictures import data_url

TOP_LOGPROBS = 5
# These resize most test pictures, and transformers' default, torchvision, is a level from Pillow.
RESIZED_WITH_PILLOW = {"gemma3", "glm4v", "idefics3"}
RESIZED_WITH_PILLOW |= {"glm_ocr", "internvl", "qwen2_vl", "qwen2_5_vl", "smolvlm"}


def _messages(conversation, image_part):
    def part(item):
        return {"type": "text", "text": item} if isinstance(item, str) else image_part(item)

    return [
        {"role": role, "content": content if isinstance(content, str) else [*map(part, content)]}
        for role, content in conversation
    ]


def openai_messages(conversation):
    return _messages(
        conversation, lambda image: {"type": "image_url", "image_url": {"url": data_url(image)}}
    )


@dataclass
class Answer:
    prompt: list
    tokens: list
    logprobs: dict  # By (index in the sequence, token id).
    cached_tokens: int


def _token_id(entry):
    return int(entry["token"].removeprefix("token_id:"))


def ask(server, conversation, **fields):
    """A greedy reply of fixed length, with all the logprobs that the server reports."""
    response = server.post(
        "/v1/chat/completions",
        {
            "messages": openai_messages(conversation),
            "max_tokens": 12,
            "ignore_eos": True,
            "temperature": 0,
            "logprobs": True,
            "top_logprobs": TOP_LOGPROBS,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            **fields,
        },
    )
    assert response.status_code == 200, response.text
    reply = response.json()
    prompt, (choice,) = reply["prompt_token_ids"], reply["choices"]
    assert len(choice["logprobs"]["content"]) == len(choice["token_ids"])

    logprobs = {}
    for index, entry in enumerate(choice["logprobs"]["content"], len(prompt)):
        assert len(entry["top_logprobs"]) == TOP_LOGPROBS
        for each in [entry, *entry["top_logprobs"]]:
            logprobs[index, _token_id(each)] = each["logprob"]
    if "prompt_logprobs" in fields:
        assert len(reply["prompt_logprobs"]) == len(prompt)
        for index, entries in enumerate(reply["prompt_logprobs"][1:], 1):
            assert str(prompt[index]) in entries
            logprobs.update({(index, int(id)): each["logprob"] for id, each in entries.items()})
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return Answer(prompt, choice["token_ids"], logprobs, cached)


class Oracle:
    def __init__(self, model, dtype=torch.float32, device="cpu"):
        if Path(model, DEQUANTIZED).is_dir():
            model = Path(model, DEQUANTIZED)
        config = transformers.AutoConfig.from_pretrained(model)
        if config.model_type.startswith("gemma4"):
            gemma4.adapt_transformers()
        self.sees = hasattr(config, "vision_config")
        reader = transformers.AutoProcessor if self.sees else transformers.AutoTokenizer
        self.processor = reader.from_pretrained(model)
        if config.model_type in RESIZED_WITH_PILLOW:
            self.processor.image_processor = transformers.AutoImageProcessor.from_pretrained(
                model, backend="pil"
            )
        self.model, report = getattr(transformers, config.architectures[0]).from_pretrained(
            model, dtype=dtype, output_loading_info=True
        )
        assert not any(report.values()), report
        self.model.to(device)

    def inputs(self, conversation, **processor_kwargs):
        if self.sees:  # Its processor takes only lists of parts.
            conversation = [(r, [c] if isinstance(c, str) else c) for r, c in conversation]
        return self.processor.apply_chat_template(
            _messages(conversation, lambda image: {"type": "image", "image": image}),
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **({"processor_kwargs": processor_kwargs} if processor_kwargs else {}),
        ).to(self.model.device)

    @torch.inference_mode()
    def logprobs(self, inputs, tokens):
        """Row i holds the logprobs of token i + 1, when `tokens` follow the prompt."""
        inputs = dict(inputs)
        tail = torch.tensor([tokens], dtype=torch.long, device=self.model.device)
        tails = {"input_ids": tail, "attention_mask": tail * 0 + 1}
        tails |= dict.fromkeys(("mm_token_type_ids", "token_type_ids"), tail * 0)
        for name in tails.keys() & inputs.keys():
            inputs[name] = torch.cat([inputs[name], tails[name]], dim=1)
        return self.model(**inputs).logits[0].float().log_softmax(-1)

    def error(self, conversation, answer, **processor_kwargs):
        """The largest error in an answer's logprobs, or in its greedy choices. Its prompt's ids
        must be the processor's."""
        inputs = self.inputs(conversation, **processor_kwargs)
        assert answer.prompt == inputs["input_ids"][0].tolist()
        table = self.logprobs(inputs, answer.tokens)
        chosen = dict(enumerate(answer.tokens, len(answer.prompt)))
        regret = table[[i - 1 for i in chosen]].amax(-1) - pick(table, chosen.items())
        reported = torch.tensor([*answer.logprobs.values()])
        return torch.cat([(reported - pick(table, answer.logprobs)).abs(), regret]).max().item()


def pick(table, places):
    """The entries of an Oracle.logprobs table at (index in the sequence, token id)."""
    indices, tokens = torch.tensor([*places]).T
    return table[indices - 1, tokens].cpu()


class Errors:
    def __init__(self, differences):
        errors = torch.cat(differences)
        self.rms = errors.square().mean().sqrt().item()
        self.largest = errors.abs().max().item()

    def __str__(self):
        return f"rms {self.rms:.4f}, max {self.largest:.3f}"


def rounding_errors(folder, dtype, conversations, answers, device="cpu", oracle=Oracle):
    """How far the answers' logprobs lie from float32 transformers; and how far those of
    transformers in `dtype` do, at the same places."""
    exact, rounded = (oracle(folder, getattr(torch, each), device) for each in ("float32", dtype))
    ours, theirs = [], []
    for conversation, answer in zip(conversations, answers, strict=True):
        inputs = exact.inputs(conversation)
        assert answer.prompt == inputs["input_ids"][0].tolist()
        truth = pick(exact.logprobs(inputs, answer.tokens), answer.logprobs)
        ours.append(torch.tensor([*answer.logprobs.values()]) - truth)
        theirs.append(pick(rounded.logprobs(inputs, answer.tokens), answer.logprobs) - truth)
    return Errors(ours), Errors(theirs)
