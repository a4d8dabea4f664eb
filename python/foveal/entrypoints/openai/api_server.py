"""`python -m foveal.entrypoints.openai.api_server --model M` is `foveal serve M`."""

import sys

from foveal.__main__ import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
