import functools

import pytest

from tests.support.oracle import Oracle


@pytest.fixture(scope="session")
def oracle(checkpoint):
    """oracle(name): float32 transformers on the tiny checkpoint of that name."""
    return functools.cache(lambda name: Oracle(checkpoint(name)))


@pytest.fixture(scope="session")
def serve_exactly(serve, checkpoint):
    """serve_exactly(name, *flags): that checkpoint, served in float32."""
    return lambda name, *flags: serve(checkpoint(name), "--dtype", "float32", *flags)
