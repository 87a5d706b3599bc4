"""Text as people save it."""

import codecs


def clean(text: bytes) -> bytes:
    """The text as UTF-8 with no BOM and plain newlines, whichever editor or system saved it."""
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = text.decode("utf-16", "replace").encode()
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
