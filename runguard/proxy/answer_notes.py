"""What later requests need to know of an answer. It is stored together with the answer's charge."""

from collections.abc import Sequence
from typing import NamedTuple

from runguard.conversation import stored_responses
from runguard.conversation.cursors import Cursor, Cursors
from runguard.conversation.empty_answers import EmptyAnswers
from runguard.conversation.formats.base import Answer
from runguard.conversation.request import ModelRequest
from runguard.proxy.admission import Admission
from runguard.wire import Decision, Step, Usage


class AnswerNotes(NamedTuple):
    links: list[Cursor]  # where a chained request will find its calls
    question: int | None  # set if the answer adds to a streak of empty ones, or ends it
    is_empty: bool

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        return (step,)

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        for link in self.links:
            Cursors(memos).save(memos, link)
        if self.question is not None:
            EmptyAnswers(memos, now).note(self.question, self.is_empty)
        return decisions[0]


def notes_on(admission: Admission, answer: Answer, usage: Usage) -> AnswerNotes | None:
    request = admission.request
    links = stored_responses.links_to(request, answer, admission.cursor, usage)
    is_empty = answer.is_complete and not answer.has_content and not _wants_no_answer(request)
    if is_empty or (admission.empty_answers and answer.has_content):
        return AnswerNotes(links, request.question_digest, is_empty)
    return AnswerNotes(links, None, False) if links else None


def _wants_no_answer(request: ModelRequest) -> bool:
    """Such requests warm a cache, or test a connection."""
    return any(request.get(field) in (0, 1) for field in request.shape.limit_fields)
