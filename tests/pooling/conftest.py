import functools

import pytest

from tests.support.pooling import PoolingOracle, write_embedder, write_reranker


@pytest.fixture(scope="package")
def models(checkpoint, tmp_path_factory):
    """models(family, kind): the folder of a tiny "embedder" or "reranker". Do not change it."""

    @functools.cache
    def make(family, kind):
        write = write_embedder if kind == "embedder" else write_reranker
        return write(checkpoint(family), tmp_path_factory.mktemp("pooling") / f"tiny-{kind}")

    return make


@pytest.fixture(scope="package")
def oracles(models):
    return functools.cache(lambda family, kind: PoolingOracle(models(family, kind)))


@pytest.fixture(scope="package")
def embedder(serve, models):
    with serve(models("qwen3_vl", "embedder"), "--dtype", "float32") as server:
        yield server


@pytest.fixture(scope="package")
def reranker(serve, models):
    with serve(models("qwen3_vl", "reranker"), "--dtype", "float32") as server:
        yield server
