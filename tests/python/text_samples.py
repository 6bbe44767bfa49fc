"""What the tests of tokenizers and chat formats share: awkward text, and edits to model files."""

import json
from contextlib import contextmanager

from tiny_tokenizers import CORPUS

# Blocks that have not changed since Unicode 8, on which every library's tables agree.
_BLOCKS = [
    (0x01, 0x7F),
    (0x80, 0x24F),
    (0x300, 0x36F),
    (0x391, 0x4FF),
    (0x900, 0x97F),
    (0x1100, 0x11FF),
    (0x1E00, 0x1EFF),
    (0x2000, 0x206F),
    (0x2100, 0x2189),
    (0x3000, 0x30FF),
    (0x4E00, 0x4EFF),
    (0xAC00, 0xACFF),
    (0xF900, 0xF9FF),
    (0xFF01, 0xFF9F),
    (0x1F300, 0x1F64F),
]
_PIECES = [
    *" \n\t\r\x0b\x0c\x1c\x85\xa0\u180e\u2028\u3000\u200b\ufeff",  # white space, and near misses
    *"İıſßẞΣ½²٣\ufffd\uffff\u0378\ue000\U0001fae9\U00040000\U0010ffff",
    *["'s", "'S", "'ſ", "'LL", "'re", "  ", "\n\n", "\r\n", " \n ", "1234567", "00", "  1"],
    *["e\u0301", "a\u0323\u0307", "a\u0307\u0323", "\u1100\u1161\u11a8", "가\u11a7", "\u0958"],
    *["👩\u200d👩\u200d👧", "👍🏽", "🇫🇷", "❤\ufe0f", "{task}", "<action>"],
]
_WORDS = [word for word in " ".join(CORPUS).split() if "think>" not in word]  # no control strings


def random_text(rng, extra=()):
    """Up to 30 words, odd characters and members of `extra`."""
    makers = [
        lambda: " " + rng.choice(_WORDS),
        lambda: rng.choice(" \n"),
        lambda: rng.choice(_PIECES),
        lambda: chr(rng.randint(*rng.choice(_BLOCKS))),
        lambda: rng.choice(extra or _WORDS),
    ]
    return "".join(rng.choice(makers)() for _ in range(rng.randint(0, 30)))


@contextmanager
def edit_json(path):
    content = json.loads(path.read_text(encoding="utf-8"))
    yield content
    path.write_text(json.dumps(content))
