"""Finds the session of a request that names none.

Each answer is offered under digests of itself, and the request that sends it back claims the offer. A request that
got no whole answer is offered too, so that its retry stays in the session. Any other request starts a new one.
"""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from enum import Enum
from hashlib import blake2b
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.common.ids import scoped_key
from runguard.guard.stored_session import read_head
from runguard.proxy.conversation import stored_responses
from runguard.proxy.conversation.claims import Claims
from runguard.proxy.conversation.endings import Context, PastTurn, Turn, ending_of, turn_of
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats import RESPONSES
from runguard.proxy.formats.base import Answer, name_of, object_of
from runguard.proxy.links import LINK_SECONDS, RENEWAL_SECONDS, Links, Offer, Offers, links_of
from runguard.state.base import LOG_ENTRIES, Query, StoreUnavailableError

_PREFIX = "auto-"
_SESSIONS_READ_AT_A_TIME = 8
_NO_TURN = Turn([], [], 0, False)


class ClaimedError(Exception):
    """Another request has continued that answer. Nothing was stored."""


class _By(Enum):
    """What a link's key is a digest of."""

    QUESTION = "a request that got no answer"
    ID = "the provider's id for an answer or a call"
    CONTENT = "an answer's text or first call"
    CONTEXT = "what came before an answer that may not come back as RunGuard saw it"


class _Lead(NamedTuple):
    """A link that the request may follow."""

    by: _By
    key: str
    past: PastTurn
    is_latest: bool = True  # otherwise a later turn is unknown, such as one that the client wrote itself


class _Match(NamedTuple):
    lead: _Lead
    offer: Offer
    must_be_open: bool


class Recognition:
    """One request's search for its session. Making one reads the request, so a large one needs a thread."""

    def __init__(
        self,
        links: Links,
        app: App,
        owner: str,
        request: ModelRequest,
        clock: Callable[[], float],
        sees_answer: bool,
    ) -> None:
        """Requests with different `owner`s never meet."""
        self._links, self._app, self._request, self._clock = links, app, request, clock
        self._sees_answer = sees_answer
        self._secret = blake2b(owner.encode("utf-8", "surrogatepass")).digest()
        self._ending = ending_of(request, app.policy.general.stop_message)
        self._conversation = stored_responses.conversation_of(request)
        self._match: _Match | None = None
        self._offered: Turn | None = None  # the answer, as it was at its finish reason
        self._lost: set[tuple[str, int]] = set()  # offers that other requests have claimed first
        own = (
            self._digest(f"conversation:{self._conversation}") if self._conversation else os.urandom(8).hex()
        )
        self._own_id = _PREFIX + own[:16]

    @property
    def session_id(self) -> str:
        return self._match.offer.session_id if self._match else self._own_id

    @property
    def is_new(self) -> bool:
        return self._match is None and not self._conversation

    async def find_next(self) -> None:
        """Move to the likeliest session that has not been tried. The last is a new one."""
        if self._conversation:
            return
        if self._match is None and (match := self._cached_match()):
            self._match, match.offer.is_claimed = match, True
            return
        async with contextlib.aclosing(self._stored_matches()) as matches:
            async for match in matches:
                if not match.must_be_open or (match.offer.session_id, match.offer.number) not in self._lost:
                    self._match = match
                    return
        self._match = None

    def check(self, memos: dict[str, bytes]) -> None:
        """Raises ClaimedError."""
        match = self._match
        if match and match.must_be_open and not Claims.of(memos).is_open(match.offer.number):
            self._lost.add((match.offer.session_id, match.offer.number))
            raise ClaimedError

    def claim(self, memos: dict[str, bytes], is_allowed: bool, now: float) -> Offers:
        """Note the guard's decision in the session. Returns the offers to store with it."""
        if self._conversation:
            return []
        claims, match = Claims.of(memos), self._match
        offers: Offers = []
        if match:
            is_open = claims.is_open(match.offer.number)
            claims.note(match.lead.past.claim)
            # A request that keeps coming back keeps its session alive, so its link must live too.
            is_old = match.offer.expires - now < LINK_SECONDS - RENEWAL_SECONDS
            again = replace(match.offer, expires=now + LINK_SECONDS, is_claimed=is_allowed)
            if is_old and not (is_allowed and is_open):
                offers += ((key, again) for key in (match.lead.key, again.answer_link) if key)
            if is_allowed:
                claims.close(match.offer.number)
            elif is_open and match.lead.by is not _By.QUESTION:
                offers.append((self._question_key(), replace(again, answer_link=match.lead.key)))
            claims.save(memos)
        if is_allowed and not self._sees_answer:
            offers += self._offer(memos, self._context_key(self._ending.context), now)
        elif not is_allowed and not match:
            offers += self._offer(memos, self._question_key(), now)
        return offers

    def decided(self, is_allowed: bool, offers: Offers) -> None:
        if self._match and self._match.must_be_open:
            self._match.offer.is_claimed = is_allowed
        self._links.remember(offers)

    def offers_of(self, answer: Answer) -> Offers:
        """They are cached at once. Store them, and note them with `open_in`. An answer is offered only once."""
        if self._conversation:
            return []
        request, ending = self._request, self._ending
        if (turn := turn_of(answer, ending.prefill)) == self._offered:
            return []
        self._offered = turn
        keys = [self._key(_By.ID, name) for name in turn.ids[:1]]
        keys += (self._key(_By.CONTENT, content) for content in turn.contents[:1])
        if ending.prefill:  # a client may leave that out again
            keys += (self._key(_By.CONTENT, content) for content in turn_of(answer, "").contents[:1])
        may_be_named = request.shape is RESPONSES or stored_responses.is_thread(request)
        if may_be_named and (
            name := answer.id or name_of(object_of(answer.opening.get("response")).get("id"))
        ):
            keys.append(self._key(_By.ID, name))
        has_ended = answer.is_complete or answer.has_finish_reason
        is_whole = has_ended and answer.has_content and not answer.has_failed
        if not is_whole:
            keys.append(self._question_key())
        if not is_whole or not turn.contents or request.answer_count > 1 or self._rewrites_answers():
            keys.append(self._context_key(ending.context))
        offer = self._new_offer(turn, self._clock())
        offer.is_echo = self._match is None and not set(turn.contents).isdisjoint(
            self._latest().turn.contents
        )
        offers = [(key, offer) for key in dict.fromkeys(keys)]
        self._links.remember(offers)
        return offers

    def _cached_match(self) -> _Match | None:
        """An open offer of this server's that none in the store could fit better."""
        now = self._clock()
        for lead in self._leads():
            if not lead.is_latest:
                break
            for group in self._groups(lead, self._links.cached(lead.key, now)):
                offer = next((offer for offer in group if not offer.is_claimed), None)
                if offer and (lead.by is not _By.CONTENT or _follows(lead.past.context, offer)):
                    return _Match(lead, offer, True)
                if lead.by is not _By.QUESTION:
                    return None
        return None

    async def _stored_matches(self) -> AsyncGenerator[_Match, None]:
        leads = list(self._leads())
        found = await self._links.read(self._app, [lead.key for lead in leads], self._clock())
        for lead, offers in zip(leads, found, strict=True):
            for group in self._groups(lead, offers):
                is_alone = len({offer.session_id for offer in group}) == 1
                # A full link may have lost this conversation's own offer.
                may_branch = (is_alone or len(offers) < LOG_ENTRIES) and _may_branch(lead, group[0])
                repeated = None
                if not (is_alone and may_branch):
                    async for offer, claims in self._with_claims(group):
                        if lead.is_latest and claims.is_open(offer.number):
                            yield _Match(lead, offer, True)
                        elif (
                            repeated is None
                            and lead.by is not _By.QUESTION
                            and lead.past.claim in claims.made
                        ):
                            repeated = offer
                if repeated or may_branch:
                    yield _Match(lead, repeated or group[0], False)

    async def _with_claims(self, offers: Sequence[Offer]) -> AsyncIterator[tuple[Offer, Claims]]:
        for start in range(0, len(offers), _SESSIONS_READ_AT_A_TIME):
            some = offers[start : start + _SESSIONS_READ_AT_A_TIME]
            keys = list(dict.fromkeys(scoped_key(self._app.uid, offer.session_id) for offer in some))
            memos = {}
            with contextlib.suppress(StoreUnavailableError):
                records = await self._links.records(self._app, Query(self._clock(), keys))
                for key, record in zip(keys, records, strict=True):
                    if record and (session := read_head(record.value)):
                        memos[key] = session.memos
            for offer in some:
                yield offer, Claims.of(memos.get(scoped_key(self._app.uid, offer.session_id), {}))

    def _leads(self) -> Iterator[_Lead]:
        """The surest first."""
        ending = self._ending
        yield _Lead(_By.QUESTION, self._question_key(), self._latest())
        if ending.previous_id:
            yield _Lead(_By.ID, self._key(_By.ID, ending.previous_id), self._latest())
        for age, past in enumerate(ending.past):
            is_latest = age <= bool(ending.prefill)
            for by, names in ((_By.ID, past.turn.ids), (_By.CONTENT, past.turn.contents)):
                yield from (_Lead(by, self._key(by, name), past, is_latest) for name in names)
            yield _Lead(_By.CONTEXT, self._context_key(past.context), past, is_latest)

    def _groups(self, lead: _Lead, offers: list[Offer]) -> Iterator[list[Offer]]:
        """The offers that fit, in groups that fit equally well. The best and the latest come first."""
        turn, context, opening = lead.past.turn, lead.past.context, self._ending.opening

        def fit(offer: Offer) -> tuple[bool, ...]:
            return (
                offer.whole == turn.whole,
                offer.previous == context.previous != 0,
                offer.asked == context.asked,
                offer.opening == opening,
                offer.agent == self._request.agent,
            )

        if lead.by is _By.CONTENT:
            offers = [offer for offer in offers if _is_likely(lead.past, opening, offer)]
        elif lead.by is _By.QUESTION:  # other agents may be asked the same
            offers = [one for one in offers if self._ending.past or one.agent == self._request.agent]
        offers.sort(key=lambda offer: (fit(offer), offer.number), reverse=True)
        return (list(group) for _, group in groupby(offers, fit))

    def _rewrites_answers(self) -> bool:
        """Whether the request's latest turn is none that the model is known to have written."""
        lead = self._match.lead if self._match else None
        is_known = lead is not None and lead.is_latest and lead.by in (_By.ID, _By.CONTENT)
        return bool(self._ending.past) and not is_known

    def _latest(self) -> PastTurn:
        ending = self._ending
        return ending.past[0] if ending.past else PastTurn(_NO_TURN, Context(0, 0), ending.question)

    def _offer(self, memos: dict[str, bytes], key: str, now: float) -> Offers:
        offers = [(key, self._new_offer(_NO_TURN, now))]
        open_in(memos, offers)
        return offers

    def _new_offer(self, turn: Turn, now: float) -> Offer:
        match, ending, agent = self._match, self._ending, self._request.agent
        # Servers' clocks differ, and a session's numbers must rise.
        number = max(int(now * 1e6), match.offer.number + 1 if match else 0)
        is_first = match is None or not (ending.past or ending.previous_id)
        return Offer(
            self.session_id,
            number,
            now + LINK_SECONDS,
            turn.whole,
            *ending.context,
            ending.opening,
            agent,
            is_first,
        )

    def _question_key(self) -> str:
        return self._key(_By.QUESTION, self._ending.question)

    def _context_key(self, context: Context) -> str:
        return self._key(_By.CONTEXT, f"{context.asked}:{context.previous}")

    def _key(self, by: _By, name: str | int) -> str:
        return f"{links_of(self._app.uid)}:{self._digest(f'{by.name}:{name}')}"

    def _digest(self, text: str) -> str:
        return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=12, key=self._secret).hexdigest()


def open_in(memos: dict[str, bytes], offers: Offers) -> None:
    claims = Claims.of(memos)
    for _, offer in offers:
        claims.offer(offer.number)
    claims.save(memos)


def _follows(context: Context, offer: Offer) -> bool:
    """Whether all that the request shows before the answer is what the model was shown."""
    return offer.asked == context.asked and context.previous in (0, offer.previous)


def _is_likely(past: PastTurn, opening: int, offer: Offer) -> bool:
    """Many conversations get the same answer, and a prompt's examples look like answers too."""
    context = past.context
    if offer.asked == context.asked or offer.previous == context.previous != 0:
        return True
    is_trimmed_to_it = not context.previous and not offer.is_echo
    return is_trimmed_to_it and (past.turn.is_telling or offer.opening == opening != 0)


def _may_branch(lead: _Lead, offer: Offer) -> bool:
    """Whether the request is in that conversation even if another has continued it, as when a message is edited.

    A first answer does not show that, since an app may keep one and show it to everybody.
    """
    if lead.by is _By.ID:
        return True
    is_later_answer = lead.by is not _By.QUESTION and lead.is_latest and not offer.is_first
    return is_later_answer and _follows(lead.past.context, offer)
