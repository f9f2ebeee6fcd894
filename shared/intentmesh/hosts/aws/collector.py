"""Makes the garbage collector run less often. Each function imports this before anything else.

By default it would scan all that a cold start loads twice, a large catalogue included.
"""

import gc

gc.set_threshold(20_000)
