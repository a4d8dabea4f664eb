"""The seeded traffic of a soak.

Neighbouring requests go on from one conversation, so that they share prefixes and pictures, often
with one that is being abandoned. Each ends with a turn of its own, whose media no other has.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterator

from bench.soak import media
from bench.soak.answers import LIKELIEST
from bench.soak.calls import Abandoned, Bad, Call, Good, Stage
from bench.soak.refusals import refusals
from bench.soak.wire import CHAT, COMPLETIONS, Json, post
from tools.checkpoints import random_words

LONGEST_PROMPT = 380
KINDS = {"text": 30, "completion": 10, "image": 45, "frames": 9, "clip": 6}
CLIPS_AT_ONCE = 100


class Mix:
    def __init__(
        self, seed: int, host: media.MediaHost, context: int, takes_video: bool, files: bool
    ) -> None:
        """Without `files`, every clip is a list of frames."""
        self._seed = seed
        self._host = host
        self._context = context
        self._takes_video = takes_video
        self._files = files
        self._clips = self._endless_clips()
        self._history = functools.cache(self._make_history)

    def calls(self, count: int) -> list[Call]:
        """A tenth are bad and a tenth abandoned, and each of those takes its kinds in turn."""
        kinds: dict[int, Callable[[int], Call]] = {3: self._bad, 7: self._abandoned}
        return [kinds.get(number % 10, self.good)(number) for number in range(count)]

    def good(self, number: int, altered: bool = False) -> Good:
        """If `altered`, it is the same request with other pixels in its first picture or clip."""
        rng = self._rng("request", number)
        kind = rng.choices([*KINDS], [*KINDS.values()])[0]
        if kind in ("frames", "clip"):
            kind = "image" if not self._takes_video else kind if self._files else "frames"
        history = self._history((number - rng.randrange(60)) // 8)
        words = random_words(rng, rng.randint(1, 25))
        body: Json
        if kind == "completion":
            body = {"prompt": f"{history[0]['content']} {words}", "logprobs": LIKELIEST}
        else:
            parts = [media.text_part(words)]
            count = {"text": 0, "image": rng.choice([1, 1, 1, 2, 3])}.get(kind, 1)
            for i in range(count):
                pixels = self._rng("pixels", number, i, altered and i == 0)
                parts.insert(rng.randint(0, i), self._media(kind, rng, pixels))
            messages = [*history, {"role": "user", "content": parts}]
            body = {"messages": messages, "logprobs": True, "top_logprobs": LIKELIEST}
        path = COMPLETIONS if kind == "completion" else CHAT
        return Good(
            number,
            kind,
            path,
            body | settings(rng, number, self._context),
            streamed=rng.random() < 0.5,
        )

    def _rng(self, *names: object) -> random.Random:
        return random.Random(repr((self._seed, *names)))

    def _make_history(self, conversation: int) -> list[Json]:
        rng = self._rng("conversation", conversation)
        instructions = self._rng("system", rng.randrange(5))
        system = random_words(instructions, instructions.randint(3, 40))
        history: list[Json] = [{"role": "system", "content": system}]
        for _ in range(rng.choice([0, 1, 1, 2])):
            parts = [media.text_part(random_words(rng, rng.randint(2, 15)))]
            if rng.random() < 0.4:
                parts.insert(0, self._media("image", rng, rng))
            reply = random_words(rng, rng.randint(1, 10))
            history += [{"role": "user", "content": parts}, {"role": "assistant", "content": reply}]
        return history

    def _media(self, kind: str, rng: random.Random, pixels: random.Random) -> Json:
        if kind == "frames":
            sizes = [media.CLIP_SIZE] * rng.choice([1, 2, 3, 4, 8])
            return media.part("video", media.frame_list(pixels, sizes))
        if kind == "clip":
            file = next(self._clips)
        else:
            file = media.picture_file(pixels, rng.choice(media.SIZES), rng.choice(media.FORMATS))
        manner = rng.choice(["inline"] * 8 + ["file", "moved"])
        url = media.data_url(file) if manner == "inline" else self._host.offer(file, manner)
        return media.part("video" if kind == "clip" else "image", url)

    def _endless_clips(self) -> Iterator[bytes]:
        rng = self._rng("clips")
        while True:
            batches = [media.clip_files(rng, CLIPS_AT_ONCE, each) for each in media.CLIP_ENCODERS]
            yield from (clip for clips in zip(*batches, strict=True) for clip in clips)

    def _bad(self, number: int) -> Bad:
        table = refusals(self._rng("bad", number), self._host, self._context, self._takes_video)
        kind = [*table][number // 10 % len(table)]
        return Bad(number, kind, *table[kind]())

    def _abandoned(self, number: int) -> Abandoned:
        stage = [*Stage][number // 10 % len(Stage)]
        call = self.good(number)
        call.body |= {"max_tokens": 150, "ignore_eos": True}
        if stage is not Stage.FETCHING:
            streamed = call.streamed or stage in (Stage.QUEUED, Stage.STREAMING)
            return Abandoned(number, stage, call.message(streamed))
        rng = self._rng("stall", number)
        url = self._host.offer(b"", "stall")
        parts = [self._media("image", rng, rng), media.part("image", url)]
        message = post(CHAT, {"messages": [{"role": "user", "content": parts}]})
        return Abandoned(number, stage, message, url)


def settings(rng: random.Random, number: int, context: int) -> Json:
    """Most outputs are short. Long ones come in bursts, which outgrow the pool together."""
    is_long = 160 <= number % 400 < 200
    length = context - LONGEST_PROMPT - rng.randrange(120) if is_long else rng.randint(4, 24)
    fields: Json = {"max_tokens": length, "temperature": 0, "return_tokens_as_token_ids": True}
    if rng.random() < 0.3:
        fields |= {"temperature": 1, "seed": rng.randrange(2**31), "n": rng.choice([1, 1, 1, 2, 3])}
    if rng.random() < 0.2:
        fields |= {"frequency_penalty": 0.5, "presence_penalty": 0.3, "repetition_penalty": 1.1}
    if rng.random() < 0.05:
        fields["cache_salt"] = rng.choice(["one", "other"])
    draw = rng.random()
    if draw > 0.8:  # An output of few tokens repeats itself, so that drafts are often right.
        fields["logit_bias"] = dict.fromkeys(("300", "301", "302"), 12)
    if is_long or draw > 0.35:
        fields["ignore_eos"] = True
    elif draw < 0.1:
        fields["stop"] = [rng.choice("aeiou") + " " + rng.choice("bdkm"), "ko"]
    elif draw < 0.14:
        fields["structured_outputs"] = {"regex": f"([a-z]+ ){{{rng.randint(2, 9)}}}[0-9]+"}
    return fields
