"""The tokenizer against the tokenizers library."""

import json
import random
import shutil
import unicodedata

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

from tests.text.tokenizer.pipelines import SHAPES, byte_level, serialized, trained, word_pattern
from tests.text.tokenizer.probe import Probe, ProbeError, check_each, random_texts

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
SCHEMES = ["always", "first", "never"]


@pytest.fixture
def probe(bin_folder, tmp_path):
    return Probe(bin_folder / "tokenizer_probe", tmp_path)


@pytest.fixture
def load(probe):
    """Saves a Tokenizer, or the contents of its file, for the probe."""

    def save(tokenizer, config=None):
        text = tokenizer.to_str() if isinstance(tokenizer, Tokenizer) else json.dumps(tokenizer)
        (probe.folder / "tokenizer.json").write_text(text)
        if config:
            (probe.folder / "tokenizer_config.json").write_text(json.dumps(config))
        return probe

    return save


@pytest.mark.parametrize("shape", SHAPES)
def test_published_shapes(load, shape):
    load(trained(shape)).check_against_library()


def test_the_qwen_vocabulary(load, published_models):
    folder = published_models / "Qwen3-VL-8B-Instruct"
    model = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
    tokenizer = byte_level(model, word_pattern(), normalizers.NFC())
    config = json.loads((folder / "tokenizer_config.json").read_text())
    tokenizer.add_tokens([AddedToken(**t) for t in config["added_tokens_decoder"].values()])
    probe = load(tokenizer, config)
    probe.check_against_library(400)
    assert probe.size_and_end_token() == (151669, 151645)


def test_a_downloaded_tokenizer(probe, trained_model_id):
    from huggingface_hub import hf_hub_download

    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(trained_model_id, name), probe.folder)
    probe.check_against_library(400)
    assert probe.size_and_end_token() == (49152, 2)


@pytest.mark.parametrize(
    "normalizer",
    [
        normalizers.NFD(),
        normalizers.NFKD(),
        normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()]),
        normalizers.Strip(left=True, right=False),
        normalizers.Sequence([normalizers.Strip(), normalizers.Prepend("▁")]),
        normalizers.Replace(Regex(r"\s+|^t"), " "),
    ],
    ids=repr,
)
def test_normalizers(load, normalizer):
    tokenizer = trained("llama2-metaspace")
    tokenizer.normalizer = normalizer
    load(tokenizer).check_against_library()


@pytest.mark.parametrize(
    "pre_tokenizer",
    [pre.Split(p, b, i) for p in ("-", Regex(r"\s|\d*")) for b in BEHAVIORS for i in (False, True)]
    + [pre.Split(Regex(r"\p{Han}+|\w+"), "removed", invert=True)]
    + [pre.Digits(individual_digits=each) for each in (False, True)]
    + [pre.Metaspace(prepend_scheme=s, split=split) for s in SCHEMES for split in (False, True)]
    + [pre.Sequence([pre.Digits(), pre.Metaspace(prepend_scheme="first")])]
    + [pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True)])],
    ids=repr,
)
def test_pre_tokenizers(load, pre_tokenizer):
    tokenizer = trained("llama2-metaspace")
    # Marking the start of each piece makes every cut show in the ids.
    tokenizer.pre_tokenizer = pre.Sequence([pre_tokenizer, pre.Metaspace("§", split=False)])
    texts = random_texts(3, 200, ["-", "<s>"])
    expected = [tokenizer.encode(text).ids for text in texts]
    check_each(texts, load(tokenizer).encode(texts, True), expected)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_metaspace_decoder_and_a_closing_token(load, scheme):
    tokenizer = trained("llama2-metaspace")
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    specials = [("<s>", 1), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=specials)
    load(tokenizer).check_against_library()


@pytest.mark.parametrize(
    "change", [{"fuse_unk": False}, {"byte_fallback": False}, {"unk_token": None}, {}], ids=repr
)
def test_unknown_characters(load, change):
    description = json.loads(serialized("llama2"))
    description["model"] |= change
    description["model"]["vocab"]["no emoji"] = description["model"]["vocab"].pop("<0xF0>")
    load(description).check_against_library()


@pytest.mark.parametrize("shape", ["qwen3", "llama2", "llama2-metaspace"])
@pytest.mark.parametrize("normalized", [False, True])
def test_added_token_options(load, shape, normalized):
    tokenizer = trained(shape)
    options = {
        "<l>": {"lstrip": True},
        "<r>": {"rstrip": True},
        "<r>>": {"lstrip": True, "rstrip": True, "special": not normalized},
        "fox": {"single_word": True},
        "fo": {},
        "e\u0301 x": {},
    }
    tokenizer.add_tokens([AddedToken(k, normalized=normalized, **v) for k, v in options.items()])
    load(tokenizer).check_against_library()


def test_a_special_token_is_skipped_even_if_the_normalizer_respells_it(load):
    """The library looks for the new spelling among its special tokens, and so prints it."""
    tokenizer = trained("llama2")
    tokenizer.add_tokens([AddedToken("<end>", normalized=True, special=True)])
    probe = load(tokenizer)
    assert probe.decode(probe.encode(["the <end>"]), skip_special=True) == ["the"]


def is_changeable(character):
    return unicodedata.decomposition(character) or character.isupper()


@pytest.mark.parametrize("form", ["NFC", "NFKC", "Lowercase"])
def test_every_character_is_normalized_alike(load, form):
    tokenizer = trained("qwen3")
    tokenizer.normalizer = getattr(normalizers, form)()
    characters = [c for c in map(chr, range(0x20000)) if unicodedata.category(c) != "Cs"]
    texts = [f"a\u0345{c}\u0334" for c in characters if unicodedata.category(c)[0] == "M"]
    texts += [unicodedata.normalize("NFD", c) + c for c in characters if is_changeable(c)]
    texts = [" ".join(texts[i : i + 8]) for i in range(0, len(texts), 8)]
    probe = load(tokenizer)
    expected = [tokenizer.normalizer.normalize_str(text) for text in texts]
    check_each(texts, probe.decode(probe.encode(texts)), expected)


@pytest.mark.parametrize(
    ("shape", "unit"),
    [("qwen3", unit) for unit in ("the", " ", " \n", "\u0301\u0323")]
    + [("gemma3", unit) for unit in ("the", " ", "\n")]
    + [("llama3", "7"), ("llama2", "the"), ("llama2-metaspace", "the")],
)
def test_a_megabyte_in_one_run_comes_back_whole(load, shape, unit):
    """Quadratic work would not end within the probe's limit."""
    text = unit * (2**20 // len(unit.encode()))
    tokenizer = trained(shape)
    probe = load(tokenizer)
    whole, short = probe.encode([text, text[:3000]])
    assert short == tokenizer.encode(text[:3000], add_special_tokens=False).ids
    assert sorted(probe.decode([whole])[0]) == sorted(text)


def test_a_character_is_streamed_once_it_is_whole(load):
    probe = load(trained("qwen3"))
    emoji = probe.find("ð", "Ł", "ĺ", "Ģ")
    (letter,) = probe.find("a")
    assert probe.stream([emoji, emoji[:2], [emoji[0], letter], [emoji[1], -1]]) == [
        ["", "", "", "😀", ""],
        ["", "", "\ufffd"],
        ["", "\ufffda", ""],
        ["\ufffd", "", ""],
    ]


def test_text_that_is_not_utf8_is_refused(load):
    probe = load(trained("qwen3"))
    for bad in ("80", "c0af", "e282", "eda080", "f4908080", "ff"):
        with pytest.raises(ProbeError, match="RequestError.*not valid UTF-8 at byte 1"):
            probe.ask("encode", 0, ["61" + bad])


def test_older_spellings_and_stored_limits_change_nothing(load):
    tokenizer = trained("qwen3")
    texts = random_texts(4, 50)
    expected = [tokenizer.encode(text).ids for text in texts]
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=99)
    description = json.loads(tokenizer.to_str())
    description["model"]["merges"] = [" ".join(pair) for pair in description["model"]["merges"]]
    description["model"] |= {"continuing_subword_prefix": "", "end_of_word_suffix": ""}
    del description["model"]["type"]
    probe = load(description)
    path = probe.folder / "tokenizer.json"
    path.write_text("\ufeff" + path.read_text())
    assert probe.encode(texts, True) == expected


def test_the_config_adds_tokens_and_names_the_end(load):
    tokenizer = trained("qwen3")
    size = tokenizer.get_vocab_size()
    config = {
        "model_max_length": 10**30,
        "added_tokens_decoder": {"1000": {"content": "<b>"}, "999": {"content": "<a>"}},
        "eos_token": {"content": "<end>"},
    }
    probe = load(tokenizer, config)
    assert probe.size_and_end_token() == (size + 3, size + 2)
    assert probe.encode(["<a><b><end>"]) == [[size, size + 1, size + 2]]
    assert probe.decode([[size, size + 2]], skip_special=True) == ["<a>"]
    assert probe.find("<b>", "<c>") == [size + 1, -1]


@pytest.mark.parametrize(
    ("stage", "change", "named"),
    [
        ("model", {"type": "Unigram"}, "Unigram"),
        ("model", {"dropout": 0.1}, "dropout"),
        ("model", {"end_of_word_suffix": "</w>"}, "end_of_word_suffix"),
        ("model", {"merges": ["a absent"]}, "absent"),
        ("model", {"vocab": {"a": 2**40}}, "too large"),
        ("normalizer", {"type": "Precompiled"}, "Precompiled"),
        (
            "normalizer",
            {"type": "Replace", "pattern": {"Regex": "("}, "content": ""},
            "parenthesis",
        ),
        ("normalizer", {"type": "Replace", "pattern": {"Regex": "[a&&b]"}, "content": ""}, "&&"),
        ("pre_tokenizer", {"type": "Whitespace"}, "Whitespace"),
        ("post_processor", {"type": "RobertaProcessing"}, "RobertaProcessing"),
        ("decoder", {"type": "WordPiece"}, "WordPiece"),
    ],
)
def test_what_is_not_supported_is_named(load, stage, change, named):
    description = json.loads(serialized("qwen3"))
    description[stage] |= change
    with pytest.raises(ProbeError, match=f"LoadError.*tokenizer.json.*{named}"):
        load(description).size_and_end_token()


@pytest.mark.parametrize("template", ["<x> $A", "$A <x>"])
def test_an_id_around_the_text_must_be_a_token(load, template):
    tokenizer = trained("qwen3")
    size = tokenizer.get_vocab_size()
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("<x>", size)]
    )
    with pytest.raises(ProbeError, match=f"LoadError.*post_processor adds the id {size}"):
        load(tokenizer).size_and_end_token()


def test_a_damaged_file_is_a_load_error_or_loads(load):
    rng = random.Random(5)
    errors = []
    for _ in range(60):
        node = description = json.loads(serialized(rng.choice(["llama2", "llama3"])))
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], (dict, list)) and rng.random() < 0.8):
                break
            node = node[key]
        node[key] = rng.choice([None, "", -1, 2**70, [], {}, [[]], True])
        try:
            load(description).encode(["a fox"], True)
        except ProbeError as error:
            errors.append(str(error))
    assert errors and all(error.startswith("LoadError") for error in errors)


def test_a_folder_without_a_usable_file_says_what_to_do(probe):
    for name, remedy in [
        ("config.json", "no tokenizer.json; copy it"),
        ("vocab.json", "has vocab.json but no tokenizer.json.*save_pretrained"),
        ("tokenizer.json", "not valid JSON"),
    ]:
        (probe.folder / name).write_text('{"cut": ')
        with pytest.raises(ProbeError, match=remedy):
            probe.size_and_end_token()
