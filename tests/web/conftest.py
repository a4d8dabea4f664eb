"""The tests of `make test-web`, which need its packages and Chromium."""

import importlib.util

if not importlib.util.find_spec("schemathesis"):
    collect_ignore_glob = ["test_*.py"]
