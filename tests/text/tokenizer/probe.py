"""Drives tokenizer_probe, and compares it with the tokenizers library."""

import random
import subprocess

from tokenizers import Tokenizer

FRAGMENTS = [
    *[
        "the",
        " quick",
        "Brown",
        " fox",
        "I'm",
        "'LL",
        "'ſ",
        "don’t",
        "snake_case",
        "x=f(y);",
        "...",
    ],
    *[" ", " ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", " \n ", "\0", "\x1c", "\x7f", "\x85"],
    *["\xa0", "\xad", "\u180e", "\u200b", "\u2028", "\u3000", "\ufeff", "\ufffd", "\U0010ffff"],
    *["7", "42", "1234567", "٣٤", "½", "Ⅷ", "²", "-", "--", "▁", "▁▁", "Ġ", "<0x41>", "<", "|>"],
    *["é", "e\u0301", "\u0301", "a\u0323\u0307", "\u0307\u0323", "\u212b", "ﬁ", "İ", "ΟΣ", "ẞ"],
    *[
        "\u0958",
        "\u0344",
        "\ufdfa",
        "한글",
        "\u1112\u1161\u11ab",
        "가\u11a7",
        "漢字。",
        "かな",
        "ｶﾞ",
    ],
    *["नमस्ते", "สวัสดี", "مرحبا", "Привет", "😀", "👩‍👩‍👧", "🇫🇷", "❤️", "𝔘", "\u1df6", "\u32ff"],
]


def random_texts(seed, count, extra=()):
    """Jumbles of awkward fragments, of `extra` ones, and of any character at all."""
    rng = random.Random(seed)

    def fragment():
        draw = rng.random()
        if draw < 0.05:
            return chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)]))
        return rng.choice(extra if extra and draw < 0.25 else FRAGMENTS)

    return ["".join(fragment() for _ in range(rng.randrange(20))) for _ in range(count)]


class ProbeError(Exception):
    pass


class Probe:
    def __init__(self, program, folder):
        self.command = [program, folder]
        self.folder = folder

    def ask(self, verb, option, arguments):
        lines = "".join(f"{verb} {int(option)} {argument}\n" for argument in arguments)
        done = subprocess.run(
            self.command, input=lines, capture_output=True, text=True, timeout=120
        )
        assert done.returncode in (0, 1), done.stderr
        if done.returncode:
            raise ProbeError(done.stderr)
        return done.stdout.splitlines()

    def encode(self, texts, add_special=False):
        lines = self.ask("encode", add_special, (text.encode().hex() for text in texts))
        return [list(map(int, line.split())) for line in lines]

    def decode(self, sequences, skip_special=False):
        lines = self.ask("decode", skip_special, (" ".join(map(str, ids)) for ids in sequences))
        return [bytes.fromhex(line).decode() for line in lines]

    def stream(self, sequences, skip_special=False):
        lines = self.ask("stream", skip_special, (" ".join(map(str, ids)) for ids in sequences))
        return [[bytes.fromhex(piece).decode() for piece in line.split(",")[:-1]] for line in lines]

    def find(self, *spellings):
        return [int(line) for line in self.ask("find", 0, (s.encode().hex() for s in spellings))]

    def size_and_end_token(self):
        return tuple(map(int, self.ask("facts", 0, [""])[0].split()))

    def check_against_library(self, count=150):
        """Encoding, decoding and streaming agree with the library on seeded texts and tokens."""
        library = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        added = [token.content for token in library.get_added_tokens_decoder().values()]
        texts = FRAGMENTS + random_texts(1, count, added)
        for special in (False, True):
            expected = [library.encode(text, add_special_tokens=special).ids for text in texts]
            check_each(texts, self.encode(texts, special), expected)

        rng = random.Random(2)
        sequences = expected + [ids[: rng.randrange(len(ids) + 1)] for ids in expected]
        for top in (300, library.get_vocab_size() + 9):
            sequences += [rng.choices(range(top), k=rng.randrange(9)) for _ in range(count)]
        lead = library.encode("the", add_special_tokens=False).ids
        start = library.decode(lead)
        for skip in (False, True):
            expected = [library.decode(ids, skip) for ids in sequences]
            check_each(sequences, self.decode(sequences, skip), expected)
            streamed = [start + "".join(pieces) for pieces in self.stream(sequences, skip)]
            check_each(sequences, streamed, [library.decode(lead + ids, skip) for ids in sequences])


def check_each(inputs, found, expected):
    for given, ours, theirs in zip(inputs, found, expected, strict=True):
        assert ours == theirs, ascii((given, ours, theirs))
