"""The parts of a request that the learned matcher reads."""

import re

REQUEST_CHARS = 600  # about as much as the model reads
_LABEL = re.compile(r"(.{3,200}?)(?::\s|：|\n)")
_SENTENCE = re.compile(r"(.{3,200}?)(?:[.!?]\s|[。！？])")
# Any first sentence would not do: most are a greeting or a story, and the request comes after.
_POINTS_AHEAD = re.compile(
    r"^(?:\w+ ){1,4}(?:this|these)\b|\b(?:following|below|folgend|suivant|siguiente|seguent|"
    r"seguinte|volgende|следующ)|以下|下面|次の|다음",
    re.IGNORECASE,
)


def readings(text: str) -> list[str]:
    """The start of the text; and its opening alone, if that introduces something longer.

    In "Summarise this: ..." or "Translate the following. ..." what comes next is the material,
    and may be about any other skill.
    """
    start = text.strip()[:REQUEST_CHARS]
    if not start:
        return []
    opening = _LABEL.match(start)
    sentence = _SENTENCE.match(opening[0] if opening else start)
    if sentence and _POINTS_AHEAD.search(sentence[1]):
        opening = sentence
    return [start, opening[1]] if opening and len(start) > 2 * opening.end() else [start]
