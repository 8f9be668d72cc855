"""A document's policies. Each replaces the stored one, as PUT does."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from runguard.accounts.audit import Actor
from runguard.accounts.policy_changes import Document, change_policy
from runguard.checks import installed_checks
from runguard.db.database import Connection
from runguard.keyring import Keyring
from runguard.policy import GeneralSettings, PolicyError
from runguard.routing import ROUTING
from runguard.web.api.config.parts import Part
from runguard.web.api.config.plan import MOST_MISTAKES, Change, Mistakes, Path, Plan
from runguard.web.errors import ApiError
from runguard.web.policy_edits import patched

_ADVICE = {
    "Input should be a valid string": "it must be text. Put it in quotes",
    "Input should be a valid integer": "it must be a whole number such as 1200, with no separators",
    "Input should be a valid boolean": "it must be true or false",
}


class PolicyWriter:
    def __init__(
        self, connection: Connection, keyring: Keyring, actor: Actor, plan: Plan, mistakes: Mistakes
    ) -> None:
        self._change = partial(change_policy, connection, keyring, actor)
        self._plan = plan
        self._mistakes = mistakes

    def write(self, parts: list[Part]) -> None:
        waiting = [(part, self._tidy(part)) for part in parts if "policy" in part.sent]
        # The account's new policy may fit only the apps' new ones, or the other way round, so each gets more turns.
        for _ in range(3):
            waiting = [(part, sent) for part, sent in waiting if self._try(part, sent, Mistakes())]
        for part, sent in waiting:
            # A policy tells only its first mistake. Without that setting, it tells the next.
            while len(self._mistakes) < MOST_MISTAKES and _drop(sent, self._try(part, sent, self._mistakes)):
                pass

    def _tidy(self, part: Part) -> Document:
        path, mistakes = (*part.path, "policy"), self._mistakes
        sent = dict(mistakes.tidy(path, mistakes.members(path, part.sent["policy"], "budget: {max_usd: 3}")))
        for name in installed_checks().keys() & sent.keys():
            section = mistakes.members((*path, name), {} if sent[name] is None else sent[name], "{mode: off}")
            sent[name] = dict(mistakes.tidy((*path, name), section))
        return sent

    def _try(self, part: Part, sent: Document, mistakes: Mistakes) -> str | None:
        """Returns the dotted name of the setting that is wrong."""
        path, before = (*part.path, "policy"), {}

        def edit(stored: Document) -> Document:
            before.update(stored)
            # A plug-in that this server lacks keeps its settings, which no export shows.
            known = {*installed_checks(), *GeneralSettings.model_fields}
            kept = {name: value for name, value in stored.items() if name not in known}
            return kept | {name: value for name, value in patched(sent, {}).items() if name in sent}

        try:
            after = self._change(part.app, edit)
        except PolicyError as error:
            mistakes.add((*path, error.field), _ADVICE.get(error.problem.partition(",")[0], error.problem))
            return error.field
        except ApiError as error:
            return mistakes.add_refusal(path, error)
        self._plan.changes.extend(_changes(part, before, after))
        self._plan.notes.extend(
            f"{name} of {part.title} is not in the file, and stays. To remove it, write {name}: null."
            for name in ROUTING
            if after.get(name) and name not in sent
        )
        return None


def _drop(sent: Document, field: str | None) -> bool:
    name, _, rest = (field or "").partition(".")
    if rest and isinstance(section := sent.get(name), dict):
        wrong = [setting for setting in section if f"{rest}.".startswith(f"{setting}.")]
        sent[name] = {setting: value for setting, value in section.items() if setting not in wrong}
        return bool(wrong)
    return sent.pop(name, sent) is not sent


def _changes(part: Part, before: Document, after: Document) -> Iterator[Change]:
    old, new = dict(_settings(before)), dict(_settings(after))
    for path in sorted(old.keys() | new.keys()):
        change = partial(Change, part.app_id, (*part.path, "policy", *path), ".".join(path))
        if path not in new:
            yield change("remove", old[path])
        elif path not in old:
            yield change("add", None, new[path])
        elif old[path] != new[path]:
            yield change("change", old[path], new[path])


def _settings(document: Mapping[str, Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    for name, value in document.items():
        if isinstance(value, dict) and value:
            yield from _settings(value, (*path, name))
        else:
            yield (*path, name), value
