"""`ask` and `Oracle` for conversations that also hold the Clips and FrameLists of clips.py."""

from PIL import Image
from transformers.video_utils import VideoMetadata

from tests.support import oracle
from tests.support.clips import Clip, FrameList
from tools.pictures import data_url


def _messages(conversation, media_part):
    def part(item):
        if isinstance(item, str):
            return {"type": "text", "text": item}
        return media_part("image" if isinstance(item, Image.Image) else "video", item)

    return [
        {"role": role, "content": [*map(part, [content] if isinstance(content, str) else content)]}
        for role, content in conversation
    ]


def ask(server, conversation, **fields):
    def url_part(kind, item):
        url = data_url(item) if kind == "image" else item.url
        return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}

    return oracle.ask(server, [], messages=_messages(conversation, url_part), **fields)


class ClipOracle(oracle.Oracle):
    def inputs(self, conversation, fps=None, num_frames=None, do_sample_frames=True, **kwargs):
        text = self.processor.apply_chat_template(
            _messages(conversation, lambda kind, _: {"type": kind}), add_generation_prompt=True
        )
        items = [item for _, parts in conversation if not isinstance(parts, str) for item in parts]
        sampled = [
            self._sample(item, do_sample_frames, fps=fps, num_frames=num_frames)
            for item in items
            if isinstance(item, Clip | FrameList)
        ]
        return self.processor(
            text=[text],
            images=[item for item in items if isinstance(item, Image.Image)] or None,
            videos=[frames for frames, _ in sampled],
            video_metadata=[metadata for _, metadata in sampled],
            do_sample_frames=False,
            return_tensors="pt",
            **{"add_special_tokens": False} | kwargs,  # The template has written them.
        ).to(self.model.device)

    def _sample(self, clip, do_sample_frames, **options):
        """The frames that the processor picks, and their metadata."""
        listed = isinstance(clip, FrameList)
        total = clip.indices[-1] + 1 if listed else len(clip.frames)
        metadata = VideoMetadata(total_num_frames=total, fps=clip.fps, duration=total / clip.fps)
        picks = [*range(len(clip.frames))]
        if do_sample_frames and not listed:
            chosen = self.processor.video_processor.sample_frames(metadata, **options)
            picks = [int(index) for index in chosen] or [0]
        if len(picks) == 1:  # transformers refuses a lone frame, where foveal repeats it.
            picks *= 2
        metadata.frames_indices = [clip.indices[i] for i in picks] if listed else picks
        return clip.frames[picks], metadata
