"""What scripts written for vLLM import, read and pass."""

import importlib
import math
import pickle
import socket

import numpy as np
import pytest
from PIL import Image

from tests.python.helpers import chat, foveal, generate, output_of, playing, same
from tests.support import clips
from tools.pictures import picture

exceptions = importlib.import_module("foveal.exceptions")
media = importlib.import_module("foveal.multimodal.utils")

FORKS = """
import multiprocessing, os, sys, threading, time
from foveal import LLM

fork = multiprocessing.get_context("fork")
tokenizer = LLM(sys.argv[1], device="cpu").get_tokenizer()

def encode(text):
    return tokenizer.encode(text)

with fork.Pool(1) as pool:
    print(pool.map(encode, ["Hello"]) == [encode("Hello")])

def load_and_generate():
    print(len(LLM(sys.argv[1], device="cpu").generate("a", use_tqdm=False)))

threading.Thread(target=LLM, args=["some/model"], kwargs={"device": "cpu"}, daemon=True).start()
while not os.path.exists(sys.argv[2]):  # Until the load has reached the hub.
    time.sleep(0.005)
child = fork.Process(target=load_and_generate)
child.start()
child.join(60)
child.kill()
os._exit(0)
"""


@pytest.mark.parametrize(
    "bad",
    [
        {"temperature": -1},
        {"temperature": math.nan},
        {"top_p": 0},
        {"top_k": 1.5},
        {"max_tokens": 0},
        {"min_tokens": 17},
        {"n": 2, "temperature": 0},
        {"presence_penalty": "1"},
        {"stop": ["a", ""]},
        {"stop_token_ids": ["a"]},
    ],
)
def test_sampling_params_check_their_values_when_made(bad):
    with pytest.raises(exceptions.VLLMValidationError) as raised:
        foveal.SamplingParams(**bad)
    assert raised.value.parameter == next(iter(bad))
    foveal.SamplingParams(max_tokens=0, prompt_logprobs=0, top_k=np.int64(5), seed=-1)


def test_priority_the_models_config_and_errors(llm):
    assert generate(llm, "a", priority=1).finished
    assert llm.model_config.max_model_len == llm.llm_engine.model_config.max_model_len == 65536
    adapter = importlib.import_module("foveal.lora.request").LoRARequest("name", 1, "path")
    with pytest.raises(exceptions.VLLMValidationError, match="LoRA"):
        generate(llm, "a", lora_request=adapter)
    with pytest.raises(exceptions.VLLMValidationError) as raised:
        generate(llm, "a", foveal.SamplingParams(stop_token_ids=[10**8]))
    assert raised.value.parameter == "stop_token_ids"


def test_parts_as_transformers_spells_them(llm):
    image = picture(64, 64, 1)
    expected = chat(llm, [{"type": "image_pil", "image_pil": image}])
    url = media.encode_image_url(image)
    for part in [{"image": image}, {"image": media.fetch_image(url)}, {"image": url}, {"url": url}]:
        assert same(chat(llm, [{"type": "image", **part}]), expected)

    listed = clips.FrameList(clips.frames(32, 32, 4, seed=1))
    rate = {"mm_processor_kwargs": {"fps": [2.0], "do_sample_frames": False}}
    expected = chat(llm, [{"type": "video_url", "video_url": listed.url}], **rate)
    assert "<1.2 seconds>" in llm.get_tokenizer().decode(expected.prompt_token_ids)
    frames = [Image.fromarray(frame) for frame in listed.frames]
    assert same(chat(llm, [{"type": "video", "video": frames}], **rate), expected)
    assert same(chat(llm, [{"type": "video", "video": frames, "sample_fps": 2}]), expected)
    tokens = generate(llm, playing(frames, **rate)).prompt_token_ids
    assert "<1.2 seconds>" in llm.get_tokenizer().decode(tokens)


def test_videos_to_and_from_urls():
    pixels = clips.frames(32, 32, 7, seed=1)
    frames, metadata = media.fetch_video(media.encode_video_url(pixels, format="PNG"))
    assert (frames == pixels).all()
    frames, metadata = media.fetch_video(clips.Clip(pixels, 2).url, {"num_frames": 3})
    assert (frames == pixels[[0, 3, 6]]).all()
    assert (metadata["fps"], metadata["frames_indices"]) == (2, [0, 3, 6])


def test_a_pickled_tokenizer_outlives_its_model(checkpoint):
    llm = foveal.LLM(checkpoint("llama"), device="cpu", chat_template="<{{ messages[0].content }}>")
    ids, pickled = llm.get_tokenizer().encode("Hello"), pickle.dumps(llm.get_tokenizer())
    llm.shutdown()
    tokenizer = pickle.loads(pickled)
    assert tokenizer.encode("Hello") == ids
    assert (
        tokenizer.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False) == "<a>"
    )


def test_a_forked_worker_tokenizes_and_loads_during_its_parents_load(
    python, checkpoint, tmp_path, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(60)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent_hub.getsockname()[1]}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        loading = tmp_path / "loading"
        process = python("-u", "-c", FORKS, checkpoint("llama"), loading)
        with silent_hub.accept()[0]:
            loading.touch()
            assert output_of(process).split() == ["True", "1"]
