"""What the example agents do. Each skill reads plain words, and raises ValueError if it cannot."""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from datetime import date

Work = Callable[[str], dict[str, object]]

# Each unit's kind, and its size in metres, kilograms or litres.
_UNITS = {
    name: (kind, size)
    for kind, size, names in [
        ("length", 1, "m metre meter"),
        ("length", 1000, "km kilometre kilometer"),
        ("length", 0.01, "cm centimetre centimeter"),
        ("length", 1609.344, "mi mile"),
        ("length", 0.3048, "ft foot feet"),
        ("length", 0.0254, "inch inche"),
        ("mass", 1, "kg kilogram kilo"),
        ("mass", 0.001, "g gram"),
        ("mass", 0.45359237, "lb pound"),
        ("mass", 0.028349523125, "oz ounce"),
        ("volume", 1, "l litre liter"),
        ("volume", 3.785411784, "gal gallon"),
    ]
    for name in names.split()
}


def convert_units(text: str) -> dict[str, object]:
    text = text.lower()
    amount = re.search(r"(\d{1,12}(?:\.\d+)?) ?([a-z]+)", text)
    source = _UNITS.get(amount[2].removesuffix("s")) if amount else None
    if amount and source:
        for word in re.findall(r"[a-z]+", text):
            target = _UNITS.get(word.removesuffix("s"))
            if target and target != source and target[0] == source[0]:
                return {"value": round(float(amount[1]) * source[1] / target[1], 3), "unit": word}
    raise ValueError("Give an amount and two units of one kind, as in '5 miles to km'.")


def text_statistics(text: str) -> dict[str, object]:
    words = re.findall(r"\w+", (text.partition(":")[2] or text).lower())
    if not words:
        raise ValueError("Give some text after a colon.")
    commonest = Counter(words).most_common(1)[0][0]
    return {"words": len(words), "distinct": len(set(words)), "commonest": commonest}


def _dates(text: str, wanted: int) -> list[date]:
    found = re.findall(r"\d{4}-\d\d-\d\d", text)
    if len(found) != wanted:
        raise ValueError(f"Give {'a date' if wanted == 1 else 'two dates'}, as in 2030-01-31.")
    return [date.fromisoformat(day) for day in found]


def days_between(text: str) -> dict[str, object]:
    first, last = _dates(text, 2)
    return {"days": abs((last - first).days)}


def weekday(text: str) -> dict[str, object]:
    return {"weekday": f"{_dates(text, 1)[0]:%A}"}


def unknown(text: str) -> dict[str, object]:
    raise ValueError("The example agents do not have this skill.")


def archive(text: str) -> dict[str, object]:
    return {"archived": text}


class TicketDesk:
    """Work that must not run twice, or on a guess."""

    def __init__(self) -> None:
        self.tickets: set[int] = set()
        self._numbers = itertools.count(1)

    def open(self, text: str) -> dict[str, object]:
        self.tickets.add(number := next(self._numbers))
        return {"ticket": number, "subject": text.rpartition(":")[2].strip()[:80]}

    def delete(self, text: str) -> dict[str, object]:
        found = re.search(r"\d{1,9}", text)
        if not found or int(found[0]) not in self.tickets:
            raise ValueError("Give the number of an open ticket, as in 'delete ticket 1'.")
        self.tickets.remove(int(found[0]))
        return {"deleted": int(found[0])}
