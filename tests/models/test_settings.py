"""Each key that transformers reads from a checkpoint changes foveal's result as it changes
transformers', or is refused by name. setting_trials.py says which."""

import functools
import json
import random
from unittest import mock

import pytest
import transformers

from tests.models import setting_keys
from tests.models.setting_trials import ABOUT_ARRAYS, PAN_AND_SCAN, TRIALS, Outcome, trial_for
from tests.support import clip_oracle, oracle
from tests.support.clips import clip
from tests.support.edited import EditedOracle, Files
from tools.checkpoints import random_words
from tools.pictures import picture
from tools.server import StartError

pytestmark = pytest.mark.usefixtures("exact_resizing")

TOLERANCE = 1e-3
WORDS = random_words(random.Random(0), 20)
ABOUT_TEXT = [("user", WORDS)]
ABOUT_PICTURE = [("user", [picture(150, 70, seed=1), WORDS])]
ABOUT_CLIP = [("user", [clip(70, 60, 12, seed=2, fps=4), "What happens?"])]

TEXT_FAMILIES = ["llama", "qwen3", "qwen3_moe"]
# These have the processor of qwen3_vl.
LIKE_QWEN3_VL = ["qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"]
PROCESSORS = ["qwen3_vl", "glm4v", "gemma3", "smolvlm"]
# One function scales every family's rope, so its keys are tried on each way of reaching it.
TRIES_SCALING = ["llama", "qwen3_5", "gemma3"]
ROPE_SHAPE_KEYS = {"rope_type", "rope_theta", "partial_rotary_factor"}


@pytest.fixture(scope="module")
def unedited(checkpoint):
    return functools.cache(lambda family: EditedOracle(checkpoint(family)))


def config_parts(family, reference):
    config = reference.model.config
    rope = setting_keys.rope_keys(reference.model)
    if family not in TRIES_SCALING:
        rope = {key for key in rope if key in ROPE_SHAPE_KEYS or key.startswith("mrope")}
    parts = {"text": setting_keys.decoder_keys(reference.model), "rope": rope}
    if not reference.sees:
        return {**parts, "top": {"architectures"}}
    if family.startswith("gemma4"):
        del parts["rope"]  # Each type of layer has its own; see test_gemma4.py.
    vision = setting_keys.config_keys(config.vision_config)
    return {**parts, "top": setting_keys.config_keys(config), "vision": vision}


def processor_parts(processor):
    parts = {
        "image": setting_keys.option_keys(processor.image_processor),
        "processor": setting_keys.processor_keys(processor),
        "tokenizer": setting_keys.token_keys(processor),
    }
    if hasattr(processor, "video_processor"):
        parts["video"] = setting_keys.option_keys(processor.video_processor)
    return parts


def trials_of(family, parts, files):
    """(part, key, trial, value) for the keys of `parts`, and those that are tried for all."""
    unknown = [f"{part}.{key}" for part in parts for key in parts[part] - TRIALS[part].keys()]
    assert not unknown, f"transformers reads {sorted(unknown)}; add them to setting_trials.py"
    for part, keys in parts.items():
        for key in TRIALS[part]:
            trial = trial_for(family, part, key)
            if trial.outcome is not Outcome.ELSEWHERE and (key in keys or trial.for_all):
                value = trial.value
                if callable(value):
                    value = value(files.part(part).get(key), random.Random(f"{family} {key}"))
                yield part, key, trial, value


def ask(server, conversation, **fields):
    asker = clip_oracle if conversation is ABOUT_CLIP else oracle
    return asker.ask(server, conversation, max_tokens=2, prompt_logprobs=1, **fields)


def distance(first, second):
    if first.prompt != second.prompt:
        return float("inf")
    shared = first.logprobs.keys() & second.logprobs.keys()
    return max(abs(first.logprobs[place] - second.logprobs[place]) for place in shared)


class Trials:
    """Runs one family's trials."""

    def __init__(self, family, reference, serve, edited):
        self.family, self.reference, self.serve, self.edited = family, reference, serve, edited
        self.baselines = {}

    def conversation(self, part):
        if part == "video":
            return ABOUT_CLIP
        return ABOUT_PICTURE if self.reference.sees else ABOUT_TEXT

    def answer(self, folder, conversation):
        flags = ["--dtype", "float32", "--max-model-len", 250, "--cpu-threads", 1]
        with self.serve(folder, *flags) as server:
            return ask(server, conversation)

    def baseline(self, given, conversation):
        """foveal's answer under `given` alone; None if that does not start."""
        name = (json.dumps(given, sort_keys=True), conversation is ABOUT_CLIP)
        if name not in self.baselines:
            try:
                self.baselines[name] = self.answer(self.edited(self.family, given), conversation)
            except StartError:
                self.baselines[name] = None
        return self.baselines[name]

    def moved(self, given, edits, conversation):
        """How far `edits` move foveal's answer, which must be transformers'."""
        folder = self.edited(self.family, given | edits)
        answer = self.answer(folder, conversation)
        error = EditedOracle(folder, like=self.reference).error(conversation, answer)
        assert error < TOLERANCE, f"it is {error:.4f} from transformers"
        before = self.baseline(given, conversation)
        return distance(answer, before) if before else float("inf")

    def run(self, part, key, trial, value):
        edit, conversation = {f"{part}.{key}": value}, self.conversation(part)
        if trial.outcome is Outcome.FOLLOWED:
            assert self.moved(trial.given, edit, conversation) > 2 * TOLERANCE, "it has no effect"
            return
        try:
            self.answer(self.edited(self.family, trial.given | edit), conversation)
        except StartError as refusal:
            named = key if trial.outcome is Outcome.REFUSED else "config.json"
            assert named in str(refusal), refusal
        else:
            raise AssertionError("it is not refused")

    def run_inert(self, edits, conversation):
        assert self.moved({}, edits, conversation) == 0, "they have an effect"

    def failures(self, trials):
        inert = {}
        checks = {}
        for part, key, trial, value in trials:
            if trial.outcome is Outcome.INERT:
                inert.setdefault(part == "video", {})[f"{part}.{key}"] = value
            else:
                checks[f"{part}.{key} = {value}"] = (self.run, part, key, trial, value)
        for is_video, edits in inert.items():
            conversation = self.conversation("video" if is_video else "image")
            checks[", ".join(edits)] = (self.run_inert, edits, conversation)

        failures = []
        for name, (check, *arguments) in checks.items():
            try:
                check(*arguments)
            except Exception as error:  # Every key is reported, not only the first.
                failures.append(f"{name}: {error!r:.400}")
        return failures


@pytest.fixture
def failures(unedited, checkpoint, serve, edited):
    def run(family, parts):
        trials = [*trials_of(family, parts, Files(checkpoint(family)))]
        return "\n".join(Trials(family, unedited(family), serve, edited).failures(trials))

    return run


@pytest.mark.parametrize("family", [*TEXT_FAMILIES, *LIKE_QWEN3_VL, *PROCESSORS, "gemma4_moe"])
def test_each_key_of_the_config_is_followed_or_refused(family, unedited, failures):
    if report := failures(family, config_parts(family, unedited(family))):
        pytest.fail(report, pytrace=False)


@pytest.mark.parametrize("family", PROCESSORS)
def test_each_key_of_the_processors_files_is_followed_or_refused(family, unedited, failures):
    if report := failures(family, processor_parts(unedited(family).processor)):
        pytest.fail(report, pytrace=False)


@pytest.mark.parametrize(
    ("family", "own_parts"),
    [
        ("qwen2_5_vl", "top text rope vision"),
        ("qwen2_vl", "vision"),
        ("glm_ocr", "top vision"),
        ("internvl", "top vision image processor tokenizer"),
    ],
)
def test_so_is_each_key_that_no_other_family_reads_for_it(family, own_parts, unedited, failures):
    reference = unedited(family)
    parts = config_parts(family, reference) | processor_parts(reference.processor)
    if report := failures(family, {part: parts[part] for part in own_parts.split()}):
        pytest.fail(report, pytrace=False)


@pytest.mark.parametrize("family", LIKE_QWEN3_VL)
def test_these_families_have_the_processor_of_qwen3_vl(family, unedited):
    usual = unedited("qwen3_vl")
    by_config = transformers.PROCESSOR_MAPPING[type(unedited(family).model.config)]
    assert by_config is type(usual.processor)


# A key that transformers takes only with others.
PIXEL_BOUNDS = {"min_pixels": 1024, "max_pixels": 5000}
FRAME_BOUNDS = {"min_frames", "max_frames", "max_duration"}
TAKEN_OPTIONS = {
    "qwen3_vl": {"size", *PIXEL_BOUNDS, "fps", "num_frames", "do_sample_frames"},
    "glm4v": {"size", "fps", "do_sample_frames"},
    "gemma3": {*PAN_AND_SCAN},
    "smolvlm": {"size", "do_image_splitting"},
}


@pytest.mark.parametrize("family", PROCESSORS)
def test_each_option_of_a_request_is_followed_or_refused(family, unedited, checkpoint, serve):
    reference, taken = unedited(family), set()
    parts = processor_parts(reference.processor)
    with serve(checkpoint(family), "--dtype", "float32") as server:
        for part, conversation in [("image", ABOUT_PICTURE), ("video", ABOUT_CLIP)]:
            for key in sorted(parts.get(part, ())):
                if (family, key) == ("glm4v", "num_frames"):
                    continue  # transformers has no use for it; see test_glm4v_video.py.
                trial = trial_for(family, part, key)
                value = trial.value
                value = value(None, random.Random(key)) if callable(value) else value
                options = next(
                    (each for each in (PIXEL_BOUNDS, PAN_AND_SCAN) if key in each),
                    {key: True if value is None else value},
                )
                try:
                    nested = {f"{part}s_kwargs": options}
                    answer = ask(server, conversation, mm_processor_kwargs=nested)
                except AssertionError as refusal:
                    assert key in str(refusal) and '"code":400' in str(refusal)
                    continue
                followed = distance(answer, ask(server, conversation)) > 2 * TOLERANCE
                if key in ABOUT_ARRAYS:
                    assert not followed, key
                    continue
                # transformers reads these from its files, and passes over them in a call.
                stored = {key: value} if key in FRAME_BOUNDS else {}
                processor = getattr(reference.processor, f"{part}_processor")
                with mock.patch.dict(vars(processor), stored):
                    assert reference.error(conversation, answer, **options) < TOLERANCE, key
                assert followed or trial.outcome is Outcome.INERT, key
                taken.add(key)
    assert taken >= TAKEN_OPTIONS[family]


def test_each_key_of_the_quantization_is_known(edited, checkpoint, refusal):
    refused = {"quant_method": "hqq", "weight_block_size": [64, 64], "activation_scheme": "other"}
    # Each tensor's stored type says how it is read.
    by_tensor = {"modules_to_not_convert", "modules_to_convert", "scale_fmt", "dequantize"}
    assert not setting_keys.parameter_keys(transformers.FineGrainedFP8Config) - {
        *refused,
        *by_tensor,
    }
    scheme = Files(checkpoint("qwen3_vl_moe_fp8")).part("top")["quantization_config"]
    for key, value in refused.items():
        folder = edited("qwen3_vl_moe_fp8", {"top.quantization_config": scheme | {key: value}})
        assert f"quantization_config.{key} is" in refusal(folder)
