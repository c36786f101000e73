"""The characters that stand for bytes in a ByteLevel vocabulary."""


def _byte_characters() -> str:
    """ByteLevel's name for each byte: itself if it is printable Latin-1, else the next from U+0100."""
    spare = iter(range(0x100, 0x200))
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    return "".join(chr(byte if byte in printable else next(spare)) for byte in range(256))


BYTE_CHARACTERS = _byte_characters()
