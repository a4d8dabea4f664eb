"""What each fuzzer starts from: inputs, a dictionary, and the files that it loads."""

import dataclasses
import json
import re
import shutil
import struct
from collections.abc import Callable
from pathlib import Path

from tests.fuzz import requests
from tests.media.image import files, heif, profiles
from tests.media.image.test_decode import exif
from tests.support import documents
from tests.text.template import test_constructs as constructs
from tests.text.tokenizer import pipelines
from tests.text.tokenizer.probe import random_texts
from tools.families import qwen3_vl

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "src"

EXTREMES = (
    "9223372036854775807",
    "(-9223372036854775807-1)",
    "2147483648",
    "1e308",
    "(1e308*9)",
    "-1",
)


@dataclasses.dataclass
class Target:
    inputs: Callable  # Yields text, bytes, or objects to write as JSON.
    sources: list  # Patterns under src/. The dictionary is their short string literals.
    max_bytes: int
    fixtures: Callable = dict  # Gives the bytes of each file.
    more_words: tuple = ()

    def write(self, folder):
        contents = {f"seeds/{i}": as_bytes(seed) for i, seed in enumerate(self.inputs())}
        contents |= {f"fixtures/{name}": as_bytes(data) for name, data in self.fixtures().items()}
        contents["dictionary"] = "".join(
            '"{}"\n'.format("".join(f"\\x{byte:02x}" for byte in word)) for word in self.words()
        ).encode()
        shutil.rmtree(folder / "seeds", ignore_errors=True)
        for name, data in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    def words(self):
        code = b"".join(path.read_bytes() for glob in self.sources for path in SOURCES.glob(glob))
        code = re.sub(rb"#include.*", b"", code)
        return sorted(set(re.findall(rb'"([^"\s\\]{1,40})"', code))) + [
            w.encode() for w in self.more_words
        ]


def as_bytes(value):
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def safetensors_headers():
    def tensor(dtype, shape, begin, end):
        return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}

    one = {"a": tensor("F32", [2, 3], 0, 24)}
    yield one
    yield one | {"__metadata__": {"format": "pt"}, "b": tensor("BF16", [4], 24, 32)}
    yield one | {"scale": tensor("F16", [], 24, 26), "codes": tensor("F8_E4M3", [2, 1, 2], 26, 30)}
    yield one | {"empty": tensor("F32", [0, 7], 24, 24), "ids": tensor("I64", [2], 24, 40)}
    yield struct.pack("<Q", len(as_bytes(one))) + as_bytes(one) + bytes(24)
    yield "version https://git-lfs.github.com/spec/v1\n"


def quantized_matrices():
    """A config, and the tensors of one matrix, as quantization_fuzzer.cc takes them."""
    import torch

    from tools import packers

    types = {"uint8": "U8", "int32": "I32", "int64": "I64", "float8_e4m3fn": "F8_E4M3"}
    types |= {"float16": "F16", "bfloat16": "BF16", "float32": "F32"}
    for scheme in [
        *(packers.fp8(by) for by in ("block", "tensor")),
        packers.compressed_fp8("channel"),
        packers.compressed_int4(32, symmetric=False),
        packers.compressed_nvfp4(),
        packers.modelopt_nvfp4(),
        packers.awq(64),
        packers.gptq(128, symmetric=False),
    ]:
        tensors = {
            part: {"dtype": types[str(value.dtype).removeprefix("torch.")], "shape": [*value.shape]}
            for part, value in scheme.pack(torch.ones(24, 200))[0].items()
        }
        yield {"quantization_config": scheme.config, "tensors": tensors}


def tokenizer_inputs():
    yield from random_texts(3, 60, ["<s>", "<think>", "<|im_end|>", "<unused7>"])
    spellings = ["a", "b", "ab", "Ġ", "▁", "▁a", "<0xE2>", "<0x41>", "<unk>", "<s>", "é"]
    vocabulary = {"vocab": {s: i for i, s in enumerate(spellings)}, "merges": ["a b", ["▁", "a"]]}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], True)
    added = [{"content": "<x>"} | flags, {"content": " b", "rstrip": True}]
    for shape in pipelines.SHAPES:
        file = json.loads(pipelines.serialized(shape))
        file["model"] |= vocabulary
        for token in json_objects(file["post_processor"]):
            token |= {"ids": [9]} if "ids" in token else {}
        yield file | {"added_tokens": added}
    forms = [{"type": name} for name in ("NFKC", "NFD", "NFKD", "Lowercase", "Strip")]
    forms.append({"type": "Replace", "pattern": {"Regex": r"\s+|\p{Han}(?=.)"}, "content": "a"})
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    splits = [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}, metaspace]
    yield {
        "model": vocabulary | {"unk_token": "<unk>"},
        "normalizer": {"type": "Sequence", "normalizers": forms},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        "decoder": metaspace,
        "added_tokens_decoder": {"11": added[0]},
        "eos_token": {"content": "</s>"},
        "additional_special_tokens": ["<y>"],
    }


def json_objects(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else []:
        yield from json_objects(item)


def tokenizers():
    found = {
        shape: json.loads(pipelines.serialized(shape)) for shape in ("llama3", "gemma3", "qwen3")
    }
    # Training on the text "<0x41>" left merges that spell a fallback byte, as no published one has.
    model = found["gemma3"]["model"]
    model["merges"] = [pair for pair in model["merges"] if "0x" not in "".join(pair)]
    return {f"{shape}/tokenizer.json": file for shape, file in found.items()}


def bmp_and_exif():
    yield from (file for _, file in files.bmp_files() if len(file) < 1500)
    for bits in (1, 4, 8, 16, 24, 32):
        for header in (12, 40, 124):
            yield files.bmp(bits, header, colors=2 * (header > 12), size=(3, 2))
    yield files.bmp(16, masks=(0xF800, 0x7E0, 0x1F), size=(3, 2))
    yield files.bmp(32, 56, masks=(0xFF, 0xFF00, 0xFF0000, 0xFF000000), size=(3, 2))
    for orientation in range(1, 9):
        yield exif(orientation, "<>"[orientation % 2], 3 + orientation // 5)
    yield '<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    yield "<tiff:Orientation>3</tiff:Orientation>"


def plain_jpeg():
    return {"plain.jpg": files.save(files.picture(size=(3, 2)), "JPEG", optimize=True)}


def images():
    for format, variants in files.VARIANTS.items():
        if format != "BMP":
            yield from (file for _, file in variants())
            yield files.save(files.picture(size=(3, 2)), format, exif=exif(6))
    for format in ("JPEG2000", "PPM"):
        yield from (files.save(files.picture(mode, (5, 3)), format) for mode in ("L", "RGB"))
    yield b"P1 # bits\n2 2\n01 1 0"
    yield files.save(files.picture(size=(3, 2)), "PNG", icc_profile=profiles.grey(1.8))
    yield files.save(files.picture("CMYK", (3, 2)), "JPEG", icc_profile=profiles.cmyk())
    writer, flat = heif.Writer("av1"), heif.smooth(1, 1).repeat(20, 0).repeat(30, 1)
    image = writer.image(flat, heif.nclx(12), heif.crop(9, 8, 1, -2), heif.turn(1), tile=16)
    writer.auxiliary(image, heif.ALPHA, flat[..., 0])
    yield writer.file(image)


def replies():
    arguments = '{"s": "a}\\"é", "l": [1, {"x": null}]}'
    values = dict(
        s="a\nb", n="-1.5", i="7", b="True", l="[1]", o="{}", a="so", e="1", m="None", u="0"
    )
    hermes = [
        f'Hm.\n<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>',
        '<tool_call>{"arguments": "{\\"n\\": 1}", "id": 7, "name": "\\u0067"}</tool_call>' * 2,
    ]
    llama = [f'{{"name": "f", "parameters": {arguments}}}; <|python_tag|>{{"name": "g"}}']
    xml = [
        f"<tool_call>\n<function=f>\n<parameter={key}>\n{value}\n</parameter>\n</function>\n</tool_call>"
        for key, value in values.items()
    ]
    pythonic = [
        r"""So [f(s='a\x41\u00e9\101' r"\d", n=-1_0.e3, l=[(1,), None], o={1: True}), g(),]""",
        f'[f(**{arguments})]\n[f(s="""a")""")]',
    ]
    gemma = [
        '<|channel>thought\nHm.<channel|><|tool_call>call:f{s:<|"|>a<|"|>,l:[1,{o:None}]}<tool_call|>',
        '<|channel>thought\n<|tool_call>call:g{"s": "a\\"", <|"|>n<|"|>:[<tool_call|>',
    ]
    glm = [
        f"<tool_call>f\n<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n</tool_call>"
        for key, value in values.items()
    ]
    formats = [hermes, llama, xml, pythonic, gemma, glm, ["<answer>b</answer>"]]
    for format, texts in enumerate(formats):
        for text in texts:
            yield bytes([format, 0]) + text.encode()
            yield bytes([format, 7]) + f"<think>\na\n</think>\n\n{text}".encode()


def templates():
    yield from constructs.outputs(constructs.EXPRESSIONS) + constructs.STATEMENTS
    yield from constructs.outputs(constructs.FAULTS) + constructs.FAULTY_STATEMENTS
    yield qwen3_vl.TEMPLATE
    yield "{% for m in messages %}{{ m.content }}<image>{% endfor %}"
    yield "{{ 9223372036854775807, -9223372036854775807 - 1, 2147483648, 1e308, 4294967296 }}"


def template_variables():
    return {"variables.json": constructs.VARIABLES}


def clusters():
    yield b"\x8c\xa3\x84wxyz\xa3\x84wxyz"
    yield b"\xff\xe7\x81\0\xa3\x40\x04wx"


def urls():
    yield "https://user:secret@Example.test:8443/a/../b%20c.png?key=1#top\n../d?e"
    yield "http://[::ffff:192.0.2.1%25eth0]/é x\n//other.test/"
    yield "http://0xc0.0.513:80\nHTTPS://bücher.test."
    yield "http://example.test/\nfile:///folder/name.png"
    yield " file://localhost/folder/%2e%2e/name.png?x"
    yield "data:image/png;charset=utf-8; BASE64,iVBO Rw0K\r\nGg-_%3D="
    yield "data:,%89PNG%0"


def document_inputs():
    yield from ("1-3,7", " 2 - , 1")
    text = "a\r\nb\x02\U0001f600".encode("utf-16-le")
    replies = struct.pack("<2i i2f2I i2f2I", 0, 3, 0, 612, 792, 0, 0, 0, 0, 0, len(text) // 2, 0)
    yield replies + bytes(6) + text
    pages = [documents.noise(seed, (5, 3), "1") for seed in range(2)]
    yield documents.tiff(pages, compression="group4", dpi=(204, 98))
    yield documents.tiff([page.convert("RGBA") for page in pages], big_tiff=True)
    yield b"junk\n%PDF-1.7\n1 0 obj\n%%EOF"


def schemas():
    properties = {
        "a": {"type": "string", "minLength": 1, "maxLength": 4, "pattern": "^[^é]+$"},
        "b": {"type": "number", "exclusiveMinimum": -1.5, "maximum": 20, "multipleOf": 0.25},
        "c": {"prefixItems": [{"format": "date"}], "items": {"$ref": "#"}, "maxItems": 2},
        "d": {"oneOf": [{"enum": ["1", 2]}, {"allOf": [{"type": ["boolean", "null"]}]}]},
    }
    whole = {"properties": properties, "required": ["a"], "minProperties": 2, "maxProperties": 3}
    yield from properties.values()
    yield whole | {"patternProperties": {"^x": True}, "propertyNames": {"maxLength": 2}}
    for style in ("json", "qwen_xml", "glm45_xml"):
        content = {"type": "json_schema", "json_schema": whole, "style": style}
        tags = [{"begin": "<f>", "content": content, "end": "</f>"}]
        yield {"format": {"type": "triggered_tags", "triggers": ["<f"], "tags": tags}}
        yield {"format": {"type": "tags_with_separator", "separator": ";", "tags": tags}}
    yield r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d*\.\w{,2}?)$"
    yield r"(?<n>\x41|\u{1F600}|\ud83d\ude00)[^\s\\-\]]{2,}|^.$"


TARGETS = {
    "safetensors": Target(safetensors_headers, ["checkpoint/safetensors.*"], 1024),
    "quantization": Target(quantized_matrices, ["layers/formats/*.cc"], 2048),
    "tokenizer": Target(tokenizer_inputs, ["text/tokenizer/*"], 2048, tokenizers),
    "schema": Target(schemas, ["text/grammar/schema.cc", "text/grammar/*/*"], 1024),
    "bmp_exif": Target(bmp_and_exif, ["media/image/orientation.cc"], 2048, plain_jpeg),
    "image": Target(images, ["media/image/*"], 8192),
    "document": Target(document_inputs, ["media/document/*"], 1024),
    "matroska": Target(clusters, ["media/video/last_cluster.h"], 256),
    "tool_calls": Target(replies, ["chat/output/parsers/*"], 512),
    "jinja": Target(templates, ["text/jinja/*"], 768, template_variables, EXTREMES),
    "url": Target(urls, ["net/url.cc", "media/source/*"], 300),
    "request": Target(
        requests.bodies, ["server/api/**/*.cc", "chat/re*/*.cc"], 2048, requests.model
    ),
}
