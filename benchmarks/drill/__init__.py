"""A drill with real processes and sockets.

One peer stays healthy while five others, in spells, refuse, fail, hang, reset and drip. Two mesh
processes share a store. Callers retry under their keys, and a tenth of their calls are queued jobs.
The peers count every execution. The modes:

faults     The mesh processes get `kill -9` in turn.
streams    The same, and peers stream or answer late, while callers hang up, reconnect and cancel.
operating  No kills. An operator drains, edits the config, restarts, and restores a backup.
"""
