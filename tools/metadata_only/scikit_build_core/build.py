"""Stands in for xgrammar's build back end, so that `pip download` runs none of the archive's code.

pip asks a source archive's back end for its metadata, which the archive already holds as PKG-INFO.
"""

import shutil
from pathlib import Path


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    folder = Path(metadata_directory, "xgrammar.dist-info")
    folder.mkdir()
    shutil.copy("PKG-INFO", folder / "METADATA")
    return folder.name
