"""MinerU's HTTP client, which finds a page's layout and then reads each block of it."""

import asyncio
import json
import shutil

import pytest
from mineru_vl_utils import MinerUClient, MinerUSamplingParams
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from tests.support.traffic import wait_for
from tools.pictures import picture

PAGE = picture(300, 400, 1)
BOX = "100 250 900 500"
LAYOUT = ["<|box_start|>", BOX, "<|box_end|>", "<|ref_start|>", "title", "<|ref_end|>"]


@pytest.fixture(scope="module")
def reciter(checkpoint, tmp_path_factory):
    """A model that answers any prompt with LAYOUT, whose tags are special tokens, as MinerU's are.

    The client can pass on no script. So the layers add nothing, and the head leads from each
    token's embedding to the next token.
    """
    folder = tmp_path_factory.mktemp("reciter")
    shutil.copytree(checkpoint("qwen3_vl"), folder, dirs_exist_ok=True)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens([token for token in LAYOUT if token.startswith("<")])
    tokenizer.add_tokens([BOX, "title"])
    tokenizer.save(str(folder / "tokenizer.json"))
    chain = tokenizer.encode("\n" + "".join(LAYOUT) + "<|im_end|>").ids

    files = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    shards = {file: load_file(checkpoint("qwen3_vl") / file) for file in set(files.values())}
    tensors = {name: shards[file][name] for name, file in files.items()}
    for name, tensor in tensors.items():
        if name.endswith(("o_proj.weight", "down_proj.weight", "lm_head.weight")):
            tensor.zero_()
    embeddings = tensors["model.language_model.embed_tokens.weight"]
    tensors["lm_head.weight"][chain[1:]] = embeddings[chain[:-1]]
    for file, shard in shards.items():
        save_file(shard, folder / file, {"format": "pt"})
    return folder


def client_of(server, **options):
    return MinerUClient("http-client", server_url=server.url, use_tqdm=False, **options)


@pytest.mark.parametrize("in_asyncio", [False, True])
def test_a_page_is_read_in_two_steps(serve, reciter, in_asyncio):
    with serve(reciter, "--enable-log-requests") as server:
        client = client_of(server)
        if in_asyncio:
            (block,) = asyncio.run(client.aio_two_step_extract(PAGE))
        else:
            (block,) = client.two_step_extract(PAGE)
        wait_for(lambda: "Text Recognition:" in server.log())
    assert (block.type, block.bbox) == ("title", [0.1, 0.25, 0.9, 0.5])
    assert block.content == "".join(LAYOUT)


def test_its_ban_on_repeats_is_honoured(serve, checkpoint):
    def read(ban):
        params = MinerUSamplingParams(no_repeat_ngram_size=ban, max_new_tokens=200)
        return client_of(server, sampling_params={"[default]": params}).content_extract(PAGE)

    with serve(checkpoint("qwen3_vl")) as server:
        assert read(None) == read(100) != read(1)
