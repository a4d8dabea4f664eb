"""transformers with the rounding of `--kv-cache-dtype fp8`."""

import contextlib
from unittest import mock

import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

LARGEST_E4M3 = 448


def _rounded(states):
    return states.clamp(-LARGEST_E4M3, LARGEST_E4M3).to(torch.float8_e4m3fn).to(states.dtype)


def _attend(module, query, key, value, *args, **kwargs):
    if hasattr(module, "layer_idx"):  # A vision tower has no cache.
        key, value = _rounded(key), _rounded(value)
    return sdpa_attention_forward(module, query, key, value, *args, **kwargs)


@contextlib.contextmanager
def fp8_cache():
    """Within it, every decoder sees its keys and values as E4M3."""
    with mock.patch.dict(ALL_ATTENTION_FUNCTIONS._global_mapping, sdpa=_attend):
        yield
