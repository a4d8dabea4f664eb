"""Reads an image of a receipt into JSON that is sure to match a schema.

python examples/document_to_json.py receipt.png
"""

import argparse
import json
import sys

from foveal import LLM, SamplingParams, StructuredOutputsParams
from PIL import Image

SCHEMA = {
    "type": "object",
    "properties": {
        "seller": {"type": "string", "maxLength": 60},
        "date": {"type": "string", "format": "date"},
        "total": {"type": "string", "pattern": r"^[0-9]{1,9}\.[0-9]{2}$"},
    },
    "required": ["seller", "date", "total"],
    "additionalProperties": False,
}

parser = argparse.ArgumentParser(description="Reads an image of a receipt into JSON.")
parser.add_argument("image")
parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
args = parser.parse_args()

content = [
    {"type": "image_pil", "image_pil": Image.open(args.image)},
    {"type": "text", "text": "Give this receipt's seller, date and total as JSON."},
]
params = SamplingParams(
    temperature=0,
    max_tokens=512,
    structured_outputs=StructuredOutputsParams(json=SCHEMA, disable_any_whitespace=True),
)
llm = LLM(args.model)
answer = llm.chat([{"role": "user", "content": content}], params, use_tqdm=False)[0].outputs[0]
if answer.finish_reason != "stop":
    sys.exit(f"The answer was cut short ({answer.finish_reason}): {answer.text}")
print(json.dumps(json.loads(answer.text), indent=2, ensure_ascii=False))
