"""Model output is hostile text: what would act on a terminal or hide from a reader is spelt out."""

import re

_HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f"  # control characters other than tab and line feed
    "\u200b\u2060-\u2064\ufeff"  # zero-width characters other than the joiners
    "\u2028-\u202e\u2066-\u2069"  # line separators and changes of writing direction
    "\ud800-\udfff\U000e0000-\U000e007f]"  # surrogates and tag characters
)


def visible(text: str) -> str:
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def shortened(text: str, most: int) -> str:
    """Keeps both ends, and says how much it left out."""
    if len(text) <= most:
        return text
    end = most // 2
    return f"{text[:end]}\n[… {len(text) - 2 * end:,} characters not shown …]\n{text[-end:]}"
