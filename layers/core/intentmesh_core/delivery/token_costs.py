"""What a call to a model may cost before it is sent, and what it did cost."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Self

from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.catalogue.config import TokenPrices
from intentmesh_core.model.conversation import EarlierTurn
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.values import to_nanos
from intentmesh_core.text.chat import Json, attachments_of, objects_in, text_of, whole_number

# Input is reserved at this rate. English takes about four bytes a token, so this errs high.
BYTES_PER_TOKEN = 2
ATTACHMENT_TOKENS = 2_000  # for an image, whose size in bytes says little about its tokens
FEWEST_OUTPUT_TOKENS = 16  # a budget that leaves less than this refuses the call
OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens")
_MILLION = 10**6


class TokenUsage(NamedTuple):
    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0  # of the input tokens

    @classmethod
    def read(cls, usage: Any) -> Self | None:
        """Read a completion's `usage`. None if it lacks either count."""
        if not isinstance(usage, dict):
            return None
        sent, made = (whole_number(usage.get(f"{of}_tokens")) for of in ("prompt", "completion"))
        if sent is None or made is None:
            return None
        details = usage.get("prompt_tokens_details")
        cached = whole_number(details.get("cached_tokens")) if isinstance(details, dict) else None
        # Some servers count reasoning only in the total, and bill it as output.
        made = max(made, (whole_number(usage.get("total_tokens")) or 0) - sent)
        return cls(sent, made, min(cached or 0, sent))

    def cost_usd(self, prices: TokenPrices) -> Decimal:
        cached_price = prices.cached_usd_per_million
        cached = 0 if cached_price is None else self.cached_tokens
        return (
            (self.input_tokens - cached) * prices.input_usd_per_million
            + cached * (cached_price or 0)
            + self.output_tokens * prices.output_usd_per_million
        ) / _MILLION


def given_request(envelope: Envelope) -> Json | None:
    """The caller's own Chat Completions request: a chat client's, or a payload with `messages`."""
    for request in (envelope.chat_request, envelope.payload):
        if isinstance(request, dict) and objects_in(request.get("messages")):
            return request
    return None


def input_tokens_in(request: Json) -> int:
    """A high estimate of the input tokens of a request."""
    messages = objects_in(request.get("messages"))
    texts = [message | {"content": text_of(message)} for message in messages]
    attachments = sum(len(attachments_of(message)) for message in messages)
    size = len(write_json(request | {"messages": texts}))
    return size // BYTES_PER_TOKEN + attachments * ATTACHMENT_TOKENS


class Quote(NamedTuple):
    """The price of one call to a model, in nano-dollars, as a function of its output."""

    fixed: int  # the skill's own price, and the input
    per_token: Decimal  # of the limit on output, for all of the choices that were asked for
    most_tokens: int

    @classmethod
    def of(cls, offer: Offer, envelope: Envelope, earlier: Sequence[EarlierTurn]) -> Self | None:
        """None for a peer that has no token prices."""
        if (prices := offer.peer.token_prices) is None:
            return None
        said = [*((turn.text, turn.reply) for turn in earlier), (envelope.text, envelope.payload)]
        request = given_request(envelope) or {"texts": said}
        input_usd = TokenUsage(input_tokens_in(request), 0).cost_usd(prices)
        choices = whole_number(request.get("n")) or 1
        asked = max(whole_number(request.get(name)) or 0 for name in OUTPUT_LIMITS)
        return cls(
            to_nanos(offer.skill.cost_usd + input_usd),
            Decimal(choices * to_nanos(prices.output_usd_per_million)) / _MILLION,
            asked or prices.max_output_tokens,
        )

    def price_of(self, tokens: int) -> int:
        return self.fixed + int((tokens * self.per_token).to_integral_value("ROUND_CEILING"))

    def tokens_within(self, nanos: int) -> int:
        """The limit on output that `nanos` pays for, and never less than is worth sending."""
        fitting = int((nanos - self.fixed) / self.per_token) if self.per_token else self.most_tokens
        return min(self.most_tokens, max(fitting, FEWEST_OUTPUT_TOKENS))

    def price_within(self, nanos: int) -> int:
        """What to reserve out of `nanos`. It is more than that if even the least does not fit."""
        return self.price_of(self.tokens_within(nanos))
