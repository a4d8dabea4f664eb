import pytest

from tools.server import StartError


@pytest.fixture(scope="session", autouse=True)
def card(serve, checkpoint):
    """Skips these tests, with foveal's own reason, where it cannot use a GPU."""
    try:
        with serve(checkpoint("llama"), "--device", "cuda", "--kv-cache-memory-bytes", "64M"):
            pass
    except StartError as error:
        if "--device cuda asks for a GPU, but" not in str(error):
            raise
        pytest.skip(str(error).strip().splitlines()[-1].partition(", but ")[2])
