"""Captions images in one batch, and prints a line of JSON for each.

python examples/offline_batch.py photos/*.jpg > captions.jsonl
"""

import argparse
import json

from foveal import LLM, SamplingParams, TextPrompt
from PIL import Image

parser = argparse.ArgumentParser(description="Captions images in one batch.")
parser.add_argument("images", nargs="+")
parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
args = parser.parse_args()

llm = LLM(args.model)
content = [{"type": "image"}, {"type": "text", "text": "Describe this in one sentence."}]
text = llm.get_tokenizer().apply_chat_template(
    [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
)
prompts = [
    TextPrompt(prompt=text, multi_modal_data={"image": Image.open(path)}) for path in args.images
]
outputs = llm.generate(
    prompts,
    SamplingParams(temperature=0, max_tokens=64),
    tokenization_kwargs={"add_special_tokens": False},  # The template wrote them.
)
for path, output in zip(args.images, outputs, strict=True):
    print(json.dumps({"image": path, "caption": output.outputs[0].text.strip()}))
