"""The parts of a request that the learned matcher reads."""

import re

REQUEST_CHARS = 600  # about as much as the model reads
_OPENING = re.compile(r"(.{3,200}?)(?::\s|：|\n)")


def readings(text: str) -> list[str]:
    """The start of the text; and its opening alone, if that introduces something longer.

    In "Summarise this: ..." what follows is the material, and may be about any other skill.
    """
    start = text.strip()[:REQUEST_CHARS]
    if not start:
        return []
    opening = _OPENING.match(start)
    return [start, opening[1]] if opening and len(start) > 2 * opening.end() else [start]
