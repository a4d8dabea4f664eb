"""The files that report_file.cc and report_mapping.cc leave."""


def folder(build):
    return build / "reports"


def read(build):
    """The text of each that holds any."""
    texts = {path: path.read_bytes().rstrip(b"\0") for path in sorted(folder(build).iterdir())}
    return {path: text.decode(errors="replace") for path, text in texts.items() if text}
