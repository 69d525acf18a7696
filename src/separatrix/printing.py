"""Text for a standard output that lacks some characters, as on Windows when it is redirected."""

import sys

SPELLINGS = {
    "∞": "inf",
    "±": "+/-",
    "×": "x",
    "·": "*",
    "−": "-",
    "≤": "<=",
    "≥": ">=",
    "‖": "||",
    "²": "^2",
    "…": "...",
    "“": '"',
    "”": '"',
    "α": "alpha",
    "γ": "gamma",
    "λ": "lambda",
    "ν": "nu",
    "χ": "chi",
}


def _spelled(sign: str, encoding: str) -> str:
    try:
        sign.encode(encoding)
    except UnicodeEncodeError:
        return SPELLINGS.get(sign, ascii(sign)[1:-1])
    return sign


def for_stdout(text: str) -> str:
    """Signs that standard output cannot encode are spelled out, and other characters escaped."""
    encoding = getattr(sys.stdout, "encoding", None)
    if encoding is None or text.isascii():
        return text
    return text.translate({ord(sign): _spelled(sign, encoding) for sign in set(text)})
