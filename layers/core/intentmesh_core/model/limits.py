"""The limits that several parts share. The mesh refuses what passes one, and names the limit."""

MIB = 1024 * 1024
DAY_S = 86_400

BODY_BYTES = 5 * MIB  # on Lambda, AWS itself stops at about 4.7 MB
REPLY_BYTES = 5 * MIB  # after decompression
HEAD_BYTES = 64 * 1024  # a request's URL and headers
ARRIVAL_S = 30.0  # from a request's first byte to its last
NESTING = 100
CONTAINERS = 1_000_000  # arrays and objects in one JSON text; each costs about 100 bytes
FIELDS = 1_000  # at the top level of a request
NUMBER_DIGITS = 4_300
TEXT_CHARS = 100_000
ID_CHARS = 256
TOKEN_CHARS = 16_384
MONEY_USD = 10**9
CANDIDATES = 1_000
A2A_ENTRIES = 20_000  # in any one list, and parts in all of a task's artifacts
SCHEMA_BYTES = 256 * 1024
SCHEMA_CHECK_S = 1.0
CONFIG_BYTES = 32 * MIB
PEERS = 10_000
SKILLS = 20_000  # distinct ids in one catalogue
REGISTRATIONS_PER_MINUTE = 60  # by one peer of itself; each makes every instance update
OPEN_REQUESTS = 10_000  # being answered by one `serve`; an open stream takes about 70 KB
FOLLOWERS = 100  # of one delegation on one instance; each gets its own copy of the answer
UNREAD_S = 300.0  # a reader that takes nothing for this long is cut off, and may ask again
UNREAD_BYTES = 512 * MIB  # waiting for all the readers of one `serve` together
TIMEOUT_S = 7 * DAY_S
