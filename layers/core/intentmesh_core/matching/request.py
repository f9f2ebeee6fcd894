"""The parts of a request that the learned matcher reads."""

import re

REQUEST_CHARS = 600  # about as much as the model reads
_LABEL = re.compile(r"(.{3,200}?)(?::\s|：|\n)")
_SENTENCE = re.compile(r"(.{3,200}?)(?:[.!?]\s|[。！？])")
# A first sentence counts as an instruction only if it refers to what follows. Most other first
# sentences are a greeting or background, and the request comes after them.
_REFERS_FORWARD = re.compile(
    r"^(?:\w+ ){1,4}(?:this|these)\b|\b(?:following|below|folgend|suivant|siguiente|seguent|"
    r"seguinte|volgende|следующ)|以下|下面|次の|다음",
    re.IGNORECASE,
)


def query_texts(text: str) -> list[str]:
    """The texts to match: the start of the request, and its opening if that is an instruction.

    In "Summarise this: ..." or "Translate the following. ..." the rest is material to work on,
    which may be about any other skill.
    """
    start = text.strip()[:REQUEST_CHARS]
    if not start:
        return []
    opening = _LABEL.match(start)
    sentence = _SENTENCE.match(opening[0] if opening else start)
    if sentence and _REFERS_FORWARD.search(sentence[1]):
        opening = sentence
    return [start, opening[1]] if opening and len(start) > 2 * opening.end() else [start]
