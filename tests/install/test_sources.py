"""How `make` fetches xgrammar's sources, shown on a made-up archive in a local folder."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FILES = {
    "PKG-INFO": "Metadata-Version: 2.1\nName: xgrammar\nVersion: 1.0\n",
    "pyproject.toml": (
        '[build-system]\nrequires = ["absent"]\nbuild-backend = "scikit_build_core.build"\n'
    ),
}


def test_the_archive_needs_its_hash_and_none_of_its_build_tools(tmp_path):
    (tmp_path / "xgrammar-1.0").mkdir()
    for name, text in FILES.items():
        (tmp_path / "xgrammar-1.0" / name).write_text(text)
    archive = shutil.make_archive(
        tmp_path / "index/xgrammar-1.0", "gztar", tmp_path, "xgrammar-1.0"
    )
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    (tmp_path / "env").mkdir()

    def make(digest):
        (tmp_path / "env/xgrammar.txt").write_text(f"xgrammar==1.0 --hash=sha256:{digest}\n")
        env = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path / "index")}
        command = ["make", "-f", ROOT / "Makefile", "CUDA=0", ".env/xgrammar/.installed"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert "DO NOT MATCH THE HASHES" in make("0" * 64).stderr
    made = make(hashlib.sha256(Path(archive).read_bytes()).hexdigest())
    assert made.returncode == 0, made.stderr
    assert (tmp_path / ".env/xgrammar/PKG-INFO").exists()
