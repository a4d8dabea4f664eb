"""Asks a question about a video file.

python examples/video_question.py video.mp4 "What happens?"
"""

import argparse
from pathlib import Path

from foveal import LLM, SamplingParams

parser = argparse.ArgumentParser(description="Asks a question about a video file.")
parser.add_argument("video", type=Path)
parser.add_argument("question")
parser.add_argument("--model", default="Qwen/Qwen3-VL-2B-Instruct")
args = parser.parse_args()

video = args.video.resolve()
content = [
    {"type": "video_url", "video_url": {"url": video.as_uri()}},
    {"type": "text", "text": args.question},
]
llm = LLM(args.model, allowed_local_media_path=video.parent, max_model_len="auto")
(output,) = llm.chat(
    [{"role": "user", "content": content}],
    SamplingParams(temperature=0, max_tokens=256),
    use_tqdm=False,
    mm_processor_kwargs={"fps": 1},
)
print(output.outputs[0].text)
