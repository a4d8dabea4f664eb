import socket

import pytest


@pytest.fixture
def listener():
    """A loopback port that is taken, and answers only as the test does."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        taken.settimeout(60)
        yield taken
