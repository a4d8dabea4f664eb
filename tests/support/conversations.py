"""Seeded conversations, in the form that tests/support/oracle.py takes."""

import random

from tools.checkpoints import random_words
from tools.pictures import picture


def text_conversations():
    rng = random.Random(1)
    return [
        [("user", "Hi")],
        [("system", random_words(rng, 9)), ("user", "Grüße, 世界! 🙂\n\t" + random_words(rng, 60))],
        [(role, random_words(rng, 14)) for role in ("user", "assistant", "user")],
    ]


def image_conversations():
    """Every side is a whole number of tokens, so nothing is resized."""
    rng = random.Random(2)
    wide, tall, square = picture(160, 64, 1), picture(64, 192, 2), picture(96, 96, 3)
    return [
        [("user", [wide, "What is this?"])],
        [("user", [picture(160, 64, 4), "What is this?"])],  # Only the pixels differ.
        [("user", [random_words(rng, 5), tall, wide, random_words(rng, 3), square])],
        [
            ("system", random_words(rng, 4)),
            ("user", [square, random_words(rng, 6)]),
            ("assistant", random_words(rng, 8)),
            ("user", [random_words(rng, 2), square, tall, "And now?"]),
        ],
    ]


def conversations_for(sees):
    return text_conversations() + (image_conversations() if sees else [])


def crowd(sees, count=32):
    """Other people's requests, of uneven lengths."""
    rng = random.Random(3)
    conversations = []
    for seed in range(count):
        text = random_words(rng, rng.randint(1, 40))
        image = picture(32 * rng.randint(2, 5), 32 * rng.randint(2, 5), 100 + seed)
        conversations.append([("user", [image, text] if sees and seed % 2 else text)])
    return conversations
