"""`foveal doctor` passes a sound checkpoint, and names what is wrong with any other."""

import json
import re
import shutil
import struct

import pytest

UP = "model.layers.1.mlp.up_proj.weight"
KEYS = "model.language_model.layers.0.self_attn.k_proj.weight"


@pytest.fixture
def copy_of(checkpoint, tmp_path):
    return lambda name: shutil.copytree(checkpoint(name), tmp_path / name)


@pytest.fixture
def doctor(foveal):
    def run(folder, *flags, status):
        done = foveal("doctor", folder, "--device", "cpu", *flags)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def marked(mark, report):
    return re.findall(f"^  {mark} +(.*)", report, re.MULTILINE)


def overwrite(folder, tensor, data, at=0):
    """Writes into a tensor from byte `at` on, or all over it if that is None. Returns its file."""
    for path in folder.glob("*.safetensors"):
        content = bytearray(path.read_bytes())
        (length,) = struct.unpack_from("<Q", content)
        if entry := json.loads(content[8 : 8 + length]).get(tensor):
            begin, end = (8 + length + offset for offset in entry["data_offsets"])
            if at is None:
                content[begin:end] = data * ((end - begin) // len(data))
            else:
                first = (begin if at >= 0 else end) + at
                content[first : first + len(data)] = data
            path.write_bytes(content)
            return path
    raise KeyError(tensor)


def test_a_sound_checkpoint_passes_every_check(doctor, checkpoint):
    # A server's own command line works, and its keys are neither needed nor shown.
    report = doctor(checkpoint("qwen3_5_moe_fp8"), "--port", 1, "--api-key", "secret", status=0)
    assert report.endswith("Found no problems and no warnings.\n") and "secret" not in report
    passed = "\n".join(marked("ok", report))
    for expected in [
        *["tokenizer", "chat template", "only finite values", "Every tensor is there"],
        *["embedding", "FP8", "RMS norm", "layer norm", "paged attention", "segment attention"],
        *["delta rule", "experts", "sampler", "cutting patches", "The model needs"],
        *['France?" gave', "A red picture gave", "A red clip gave"],
    ]:
        assert expected in passed


def test_it_checks_the_shares_of_ranks(doctor, checkpoint):
    def attention(*flags):
        report = doctor(checkpoint("qwen3_vl"), *flags, status=0)
        return int(re.search(r"paged attention, (\d+)/", report)[1])

    assert attention("-tp", 2) * 2 == attention()


@pytest.mark.parametrize(
    ("name", "tensor", "data", "at", "expected"),
    [
        ("llama", UP, b"\xc0\x7f", 14, "in 1 of its 21120 values, first at index 7"),
        ("llama", UP, b"\x80\xff", -2, "in 1 of its 21120 values, first at index 21119"),
        ("qwen3_vl_moe_fp8", KEYS, b"\x7f\xff", 5, "in 2 of its 49152 values, first at index 5"),
        ("qwen3_vl_moe_fp8", f"{KEYS}_scale_inv", struct.pack("<f", float("inf")), 4, "infinity"),
        ("qwen3_vl_moe_fp8", f"{KEYS}_scale_inv", struct.pack("<f", -1), 0, "negative FP8 scale"),
    ],
)
def test_a_bad_value_is_named(name, tensor, data, at, expected, copy_of, doctor):
    path = overwrite(copy_of(name), tensor, data, at)
    problem = marked("FAILED", doctor(path.parent, status=1))[0]
    assert problem.startswith(f'tensor "{tensor}" in {path}')
    assert expected in problem and "download the file again" in problem


def test_a_bad_value_far_into_a_large_tensor(copy_of, doctor):
    folder, count = copy_of("llama"), 3_000_001
    entry = {"dtype": "F16", "shape": [count], "data_offsets": [0, 2 * count]}
    header = json.dumps({"large": entry}).encode()
    path = folder / "model.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + b"\xff\x7b" * count)
    for index in (count - 1, 1_234_567):
        overwrite(folder, "large", b"\x00\x7c", 2 * index)
    assert f"in 2 of its {count} values, first at index 1234567" in doctor(folder, status=1)


def test_a_value_too_large_for_the_chosen_type(copy_of, doctor):
    folder = overwrite(copy_of("llama"), UP, b"\x80\x47").parent  # 65536
    assert not marked("FAILED", doctor(folder, status=0))
    problem = marked("FAILED", doctor(folder, "--dtype", "float16", status=1))[0]
    assert UP in problem and "65536, which float16 cannot hold" in problem


def test_a_tensor_of_zeros_is_a_warning(copy_of, doctor):
    folder = overwrite(copy_of("llama"), UP, b"\0", None).parent
    (warning,) = marked("warning", doctor(folder, status=0))
    assert UP in warning and "all zeros" in warning


@pytest.mark.parametrize(
    ("file", "damage", "expected"),
    [
        ("model.safetensors", lambda data: data[:-9], "model.safetensors is cut off"),
        (
            "model.safetensors",
            lambda data: data.replace(b"1.mlp.up", b"1.mlp.pu"),
            f"missing: {UP}",
        ),
        ("config.json", lambda data: data[:50], "config.json"),
        ("config.json", lambda data: data.replace(b"176", b"177"), "instead of [177, 120]"),
        (
            "tokenizer.json",
            lambda _: b"version https://git-lfs.github.com/spec/v1\n",
            "git lfs pull",
        ),
        ("chat_template.jinja", lambda _: b"{% if %}", "chat_template.jinja"),
        ("chat_template.jinja", lambda _: b"{{ raise_exception('No.') }}", "No."),
    ],
)
def test_a_damaged_file_is_named_once(file, damage, expected, copy_of, doctor):
    path = copy_of("llama") / file
    path.write_bytes(damage(path.read_bytes() if path.exists() else b""))
    (problem,) = marked("FAILED", doctor(path.parent, status=1))
    assert expected in problem


def test_it_goes_on_after_a_problem(copy_of, doctor):
    folder = overwrite(copy_of("llama"), UP, b"\xc0\x7f").parent
    (folder / "tokenizer.json").unlink()
    first, second = marked("FAILED", doctor(folder, status=1))
    assert "tokenizer.json" in first and UP in second


def test_what_does_not_fit(doctor, checkpoint):
    huge = json.dumps({"hidden_size": 2**20, "intermediate_size": 2**20})
    report = doctor(checkpoint("llama"), "--load-format", "dummy", "--hf-overrides", huge, status=1)
    (problem,) = marked("FAILED", report)
    assert "the model needs 18.0 TiB" in problem


def test_a_gpu_that_is_asked_for_and_missing(foveal, checkpoint):
    done = foveal(
        "doctor", checkpoint("llama"), "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}
    )
    (problem,) = marked("FAILED", done.stdout)
    assert done.returncode == 1 and "hides every GPU" in problem and "--device cpu" in problem
    assert "only finite values" in done.stdout
