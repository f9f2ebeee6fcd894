"""Load balancing: what the mesh knows of each peer's health, and how it chooses among peers.

What is known of a peer, gathered in `snapshot`:
    samples      its last 20 calls
    load         its calls in flight
    peer_state   its `breaker`s, shared and by caller, its health `reports` and its Retry-After
    quality      callers' votes on each of its skills

How one attempt uses that, in order:
    scoring      gives each peer a score
    selection    excludes peers, ranks the rest and draws one, with chances from `weights`
    timing       sets the attempt's timeout
    assessment   turns the attempt's outcome into a sample and a breaker event
"""
