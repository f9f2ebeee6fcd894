"""Each figure in the table of limits is the one that the code enforces."""

import re

from intentmesh.api.chat.request import MESSAGES
from intentmesh.components.schemas.check_worker import MEMORY_BYTES
from intentmesh.net.sse import EVENT_LINES
from intentmesh.protocols.mcp import calls, handshake, servers, session, stdio_link
from intentmesh.protocols.peer_output import PROGRESS_CHARS
from intentmesh_core.catalogue.cards import OWN_SKILL_BYTES, OWN_SKILLS
from intentmesh_core.delivery import conversation
from intentmesh_core.delivery.event_log import NOTICES_KEPT
from intentmesh_core.model import limits
from tests.docs.reader import ROOT

UNITS = {"KiB": 1024, "MiB": limits.MIB, "days": limits.DAY_S}
FIGURES = {  # by how each row begins
    "The body": [limits.BODY_BYTES],
    "The URL": [limits.HEAD_BYTES],
    "Time for a request": [limits.ARRIVAL_S],
    "JSON nesting": [limits.NESTING],
    "Arrays": [limits.CONTAINERS],
    "Top-level": [limits.FIELDS],
    "Entries in `candidates`": [limits.CANDIDATES],
    "Digits": [limits.NUMBER_DIGITS],
    "`text`": [limits.TEXT_CHARS],
    "An id": [limits.ID_CHARS],
    "`auth.token`": [limits.TOKEN_CHARS],
    "`timeout_ms`": [limits.TIMEOUT_S],
    "An amount": [limits.MONEY_USD],
    "Entries in one list": [limits.A2A_ENTRIES],
    "A peer's registrations": [limits.REGISTRATIONS_PER_MINUTE],
    "A peer's reply": [limits.REPLY_BYTES],
    "One event": [limits.REPLY_BYTES, EVENT_LINES],
    "A stream's text": [limits.REPLY_BYTES],
    "A model's other": [limits.REPLY_BYTES],
    "One `progress`": [PROGRESS_CHARS],
    "`progress` events": [NOTICES_KEPT],
    "Open requests": [limits.OPEN_REQUESTS],
    "Followers": [limits.FOLLOWERS],
    "Time in which": [limits.UNREAD_S],
    "Unread output": [limits.UNREAD_BYTES],
    "Earlier turns": [conversation.TURNS_KEPT, conversation.TEXT_KEPT_BYTES],
    "Peers whose": [conversation.NAMES_KEPT],
    "A chat request's messages": [MESSAGES],
    "`response_schema`": [limits.SCHEMA_BYTES],
    "The skills": [OWN_SKILLS, OWN_SKILL_BYTES],
    "A schema's depth": [limits.NESTING],
    "One check": [limits.SCHEMA_CHECK_S, MEMORY_BYTES],
    "The list of tools": [session.MAX_PAGES, session.LIST_BYTES],
    "Sessions": [servers.MAX_SESSIONS],
    "Processes": [servers.MAX_PROCESSES],
    "Time for which": [servers.IDLE_S],
    "A server's question": [session.QUESTION_BYTES],
    "Calls that are held": [calls.MAX_HELD, calls.HELD_BYTES, calls.QUESTION_S],
    "Time for a stdio": [handshake.START_S],
    "One line": [stdio_link.LINE_BYTES],
    "Lines in a row": [stdio_link.STRAY_LINES],
    "Its stderr": [stdio_link.STDERR_BYTES_PER_S],
    "Its restarts": [servers.RESTART_WAITS_S[-1]],
    "Time for it to exit": [stdio_link.EXIT_S],
}


def test_the_table_has_these_figures_and_no_others():
    page, stated = (ROOT / "docs/limits.md").read_text(), {}
    for name, cells in re.findall(r"^\| (.*?) \|(.*)", page, re.MULTILINE):
        if found := re.findall(r"(\d[\d,]*) ?(\w*)", cells):
            start = next((start for start in FIGURES if name.startswith(start)), name)
            stated[start] = [int(n.replace(",", "")) * UNITS.get(unit, 1) for n, unit in found]
    assert stated == FIGURES
