"""transformers with the rounding of `--kv-cache-dtype fp8`."""

import contextlib
from unittest import mock

import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

LARGEST_E4M3 = 448


def _rounded(states, scale):
    scaled = (states.float() * (1 / torch.tensor(scale))).clamp(-LARGEST_E4M3, LARGEST_E4M3)
    return (scaled.to(torch.float8_e4m3fn).float() * scale).to(states.dtype)


@contextlib.contextmanager
def fp8_cache(scales_of_layer=lambda layer: (1.0, 1.0)):
    """Within it, every decoder sees its keys and values as E4M3, each with its scale."""

    def attend(module, query, key, value, *args, **kwargs):
        is_vision = not hasattr(module, "layer_idx") or "Vision" in type(module).__name__
        if not is_vision:  # A vision tower has no cache.
            key, value = map(_rounded, (key, value), scales_of_layer(module.layer_idx))
        return sdpa_attention_forward(module, query, key, value, *args, **kwargs)

    with mock.patch.dict(ALL_ATTENTION_FUNCTIONS._global_mapping, sdpa=attend):
        yield
