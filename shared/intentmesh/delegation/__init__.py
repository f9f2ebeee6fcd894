"""One delegation from admission to its recorded outcome. Start at `delegate.py`."""
