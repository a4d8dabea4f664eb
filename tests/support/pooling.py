"""Tiny embedding models and rerankers, and what their publishers' own code makes of an input.

An input is a text, or a list of texts, PIL images and Clips.
"""

import shutil

import torch
from PIL import Image
from safetensors.torch import load_file
from tokenizers import Tokenizer, processors

from tests.support.clip_oracle import ClipOracle
from tests.support.oracle import Oracle
from tools.checkpoints import DEQUANTIZED, save_tensors, write_json
from tools.pictures import data_url

JUDGE = (
    "Judge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".'
)
TEXT_TASK = "Given a web search query, retrieve relevant passages that answer the query"
VISION_TASK = "Given a search query, retrieve relevant candidates that answer the query."


def write_modules(folder, **configs):
    """sentence-transformers' files. Each keyword is a module after the first, and its config."""
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (name, config) in enumerate(configs.items(), 1):
        modules.append({"path": f"{index}_{name}", "type": f"sentence_transformers.models.{name}"})
        if config:
            (folder / f"{index}_{name}").mkdir(exist_ok=True)
            write_json(folder / f"{index}_{name}" / "config.json", config)
    write_json(folder / "modules.json", modules)
    return folder


def _copy_with_tokenizer(source, folder, edit):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    for path in folder.rglob("tokenizer.json"):
        tokenizer = Tokenizer.from_file(str(path))
        edit(tokenizer)
        tokenizer.save(str(path))
    return folder


def write_embedder(source, folder):
    """As published: the tokenizer appends the token that is pooled."""

    def append_end(tokenizer):
        end = "<|endoftext|>"
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"$A {end}", special_tokens=[(end, tokenizer.token_to_id(end))]
        )

    pooling = {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    _copy_with_tokenizer(source, folder, append_end)
    return write_modules(folder, Pooling=pooling, Normalize=None)


def write_reranker(source, folder):
    """It has no file that says what it is, so the folder's name or a flag must."""
    return _copy_with_tokenizer(source, folder, lambda tokenizer: tokenizer.add_tokens(["yes"]))


def rewrite_tensors(folder, change):
    tensors = {}
    for path in folder.glob("*.safetensors"):
        tensors |= {name: value.clone() for name, value in load_file(path).items()}
    for path in folder.glob("model*.safetensors*"):
        path.unlink()
    save_tensors(folder, change(tensors))


def _parts(content):
    return [content] if isinstance(content, str) else content


def as_sent(content):
    """An input as the HTTP routes take it."""

    def part(item):
        if isinstance(item, str):
            return {"type": "text", "text": item}
        if isinstance(item, Image.Image):
            return {"type": "image_url", "image_url": {"url": data_url(item)}}
        return {"type": "video_url", "video_url": {"url": item.url}}

    return content if isinstance(content, str) else {"content": [*map(part, content)]}


def post(server, path, **body):
    response = server.post(path, {"return_token_ids": True, **body})
    assert response.status_code == 200, response.text
    return response.json()


def embed(server, inputs, **fields):
    """(ids, vector) for each input."""
    reply = post(server, "/v1/embeddings", input=[*map(as_sent, inputs)], **fields)
    vectors = [torch.tensor(each["embedding"]) for each in reply["data"]]
    return [*zip(reply["prompt_token_ids"], vectors, strict=True)]


def score(server, query, documents, **fields):
    """(ids, score) for each document."""
    documents = [*map(as_sent, documents)]
    reply = post(server, "/v1/score", queries=as_sent(query), documents=documents, **fields)
    scores = [torch.tensor(each["score"]) for each in reply["data"]]
    return [*zip(reply["prompt_token_ids"], scores, strict=True)]


def largest_error(ours, theirs):
    """Ids come first, since close vectors can hide a wrong prompt."""
    assert [ids for ids, _ in ours] == [ids for ids, _ in theirs]
    return max((a - b).abs().max().item() for (_, a), (_, b) in zip(ours, theirs, strict=True))


class PoolingOracle(Oracle):
    def __init__(self, folder, dtype=torch.float32, device="cpu"):
        super().__init__(folder, dtype, device)
        twin = folder / DEQUANTIZED
        self.tokenizer = Tokenizer.from_file(
            str((twin if twin.is_dir() else folder) / "tokenizer.json")
        )

    _sample = ClipOracle._sample

    def text_inputs(self, text):
        return {
            "input_ids": torch.tensor([self.tokenizer.encode(text).ids], device=self.model.device)
        }

    def chat_inputs(self, system, parts):
        """At one frame a second, and with images of 4 to 1,800 tokens."""
        conversation = [("system", system), ("user", parts)]
        sizes = {"size": {"shortest_edge": 4 * 32 * 32, "longest_edge": 1800 * 32 * 32}}
        if not any(hasattr(part, "frames") for part in parts):
            turns = [(role, _parts(content)) for role, content in conversation]
            text = self.processor.apply_chat_template(
                [{"role": role, "content": [*map(_template_part, c)]} for role, c in turns],
                add_generation_prompt=True,
            )
            images = [part for part in parts if isinstance(part, Image.Image)]
            inputs = self.processor(
                text=[text], images=images or None, return_tensors="pt", **sizes
            )
            return inputs.to(self.model.device)
        return ClipOracle.inputs(self, conversation, fps=1, add_special_tokens=True)

    @torch.inference_mode()
    def last_state(self, inputs):
        state = self.model.model(**inputs).last_hidden_state[0, -1]
        return inputs["input_ids"][0].tolist(), state.float().cpu()

    def embed(self, content, instruction=None, dimensions=None):
        if self.sees:
            inputs = self.chat_inputs(instruction or "Represent the user's input.", _parts(content))
        else:
            inputs = self.text_inputs(
                f"Instruct: {instruction}\nQuery:{content}" if instruction else content
            )
        ids, state = self.last_state(inputs)
        return ids, torch.nn.functional.normalize(state[:dimensions], dim=0)

    def score(self, query, document, instruction=None):
        if self.sees:
            opening = f"<Instruct>: {instruction or VISION_TASK}"
            parts = [opening, "<Query>:", *_parts(query), "\n<Document>:", *_parts(document)]
            return self.judge(self.chat_inputs(JUDGE, parts))
        return self.judge(
            self.text_inputs("".join(text_judge_prompt(query, document, instruction)))
        )

    @torch.inference_mode()
    def judge(self, inputs):
        logits = self.model(**inputs).logits[0, -1].float().cpu()
        no, yes = (logits[self.tokenizer.token_to_id(word)] for word in ("no", "yes"))
        return inputs["input_ids"][0].tolist(), torch.sigmoid(yes - no)


def _template_part(item):
    return {"type": "text", "text": item} if isinstance(item, str) else {"type": "image"}


def text_judge_prompt(query, document, instruction=None):
    """Qwen3-Reranker's prompt, cut where vLLM's users cut it into a query and a document."""
    return (
        f"<|im_start|>system\n{JUDGE}<|im_end|>\n<|im_start|>user\n"
        f"<Instruct>: {instruction or TEXT_TASK}\n<Query>: {query}\n",
        f"<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
    )
