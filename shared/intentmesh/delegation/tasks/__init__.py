"""A2A tasks and contexts, built from delegations.

A task's id is the request_id of its first delegation, so a task of one message needs only that
record. Each follow-up is another delegation, which the task's turn log lists. A context groups
tasks, and has a turn log of the first message of each.
"""
