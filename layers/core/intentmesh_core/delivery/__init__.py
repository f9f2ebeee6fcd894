"""The rules of at-most-once delivery: the stored record and what each failure means."""
