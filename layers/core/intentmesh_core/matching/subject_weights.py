"""Written by benchmarks/matching_dialogues.py. Fit again whenever a signal changes."""

WEIGHTS = {
    "intercept": -5.061,
    "rival_fit": 0.798,
    "rival_doubt": -1.167,
    "present_fit": -0.283,
    "length": 1.633,
    "names_rival": 0.941,
    "adds": 0.968,
    "seeks": 0.704,
    "refers": -0.539,
    "amends": -1.425,
    "declines": 1.305,
    "offers_more": 0.807,
    "asks": -1.532,
    "asks_for_detail": -0.577,
    "is_done": 0.639,
}
