"""The keys that transformers reads from a checkpoint's files, taken from its own classes."""

import dataclasses
import inspect
import re
import sys

import transformers
from transformers import masking_utils, modeling_rope_utils

# A key that is no field of a config class is read in one of these ways.
LOOSE_KEY = re.compile(
    r"""(?:kwargs\.(?:pop|get|setdefault)\(|[gh][ea][ts]attr\((?:self\.)?config, )"(\w+)\""""
)
ROPE_KEY = re.compile(r"""rope_parameters(?:_dict)?(?:\[|\.get\()"(\w+)\"""")


def _found(pattern, *sources):
    return {key for source in sources for key in pattern.findall(inspect.getsource(source))}


def config_keys(config):
    """Of one level of config.json, without the levels inside it."""
    kind = type(config)
    keys = {field.name for field in dataclasses.fields(kind)} | {*kind.attribute_map}
    keys |= _found(LOOSE_KEY, kind, transformers.PreTrainedConfig.__post_init__)
    if "rope_parameters" in keys:
        keys |= _found(LOOSE_KEY, kind.convert_rope_params_to_dict)
    else:
        keys -= {"rope_scaling", "rope_theta"}  # Every class stores them, but this one has no rope.
    return keys - {*kind.sub_configs}


def decoder_keys(model):
    """Those of the decoder's config, and those that its layers and masks look for besides."""
    decoder = model.get_decoder()
    layers = sys.modules[type(decoder).__module__]
    keys = config_keys(decoder.config) | _found(LOOSE_KEY, masking_utils.create_causal_mask)
    keys |= set(re.findall(r'attr\((?:self\.)?config, "(\w+)"', inspect.getsource(layers)))
    return keys | {"original_max_position_embeddings"}


def rope_keys(model):
    """Of the rope's own object, for the kinds of scaling that foveal has."""
    decoder = model.get_decoder()
    kinds = [modeling_rope_utils.ROPE_INIT_FUNCTIONS[kind] for kind in ("linear", "llama3", "yarn")]
    keys = {*modeling_rope_utils.RopeParameters.__annotations__, "type"}
    keys |= _found(ROPE_KEY, *kinds, type(decoder.rotary_emb))
    return keys | {*(type(decoder.config).ignore_keys_at_rope_validation or ())}


def option_keys(part):
    """The options of an image or video processor, in its file or in a call."""
    return {*part.valid_kwargs.__annotations__}


def parameter_keys(kind):
    parameters = inspect.signature(kind.__init__).parameters
    return {*parameters} - {"self", "args", "kwargs"}


def processor_keys(processor):
    """Of processor_config.json. The parts and the template have their own files and tests."""
    parts = {*processor.get_attributes(), "chat_template"}
    return parameter_keys(type(processor)) - parts | {"processor_class", "auto_map"}


def token_keys(processor):
    """The tokens that a processor takes from tokenizer_config.json."""
    return set(re.findall(r"tokenizer\.(\w+_token)\b", inspect.getsource(type(processor))))


def generation_keys():
    return {key for key in vars(transformers.GenerationConfig()) if not key.startswith("_")}
