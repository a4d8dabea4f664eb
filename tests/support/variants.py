"""Checks that the tests of several families share."""

import json

from tests.support import clip_oracle
from tests.support.conversations import conversations_for
from tests.support.oracle import ask

TOLERANCE = 1e-3


def about(video):
    return [("user", [video, "What happens?"])]


def error_of(serve, folder, oracle, overrides=None):
    """How far a server on `folder` is from `oracle`, on a conversation with all that it takes."""
    conversation = conversations_for(oracle.sees)[-1]
    flags = ["--dtype", "float32", "--hf-overrides", json.dumps(overrides or {})]
    with serve(folder, *flags) as server:
        return oracle.error(conversation, ask(server, conversation, prompt_logprobs=2))


def saved_again(oracle, folder, **options):
    """The oracle's checkpoint, as transformers saves it."""
    oracle.model.save_pretrained(folder, **options)
    oracle.processor.save_pretrained(folder)
    return folder


def refusal_of(server, conversation, **fields):
    try:
        clip_oracle.ask(server, conversation, **fields)
    except AssertionError as refusal:
        assert '"code":400' in str(refusal)
        return str(refusal)
    raise AssertionError("it is not refused")
