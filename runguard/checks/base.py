"""The interface that every check implements. See docs/writing-a-check.md."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from msgspec import Struct, field
from pydantic import ConfigDict, Field

from runguard.common.typed import Typed
from runguard.wire import Decision, Result, Spend, Step

MAX_COUNT = 10**12
_ADVISORY = "advisory_"


class Conflict(NamedTuple):
    """Settings that are valid on their own, but together stop the check from ever tripping."""

    settings: tuple[str, ...]  # changing one is refused, and the error names the first that changed
    problem: str  # the error message, with the values and the fix


class CheckSettings(Typed):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    mode: Literal["enforce", "shadow", "off"] = Field(
        "enforce",
        description="`enforce` refuses, `shadow` only records what would have tripped, and `off` skips the check.",
    )
    required: bool = Field(
        False, description="Requests can neither leave this check out nor loosen its defaults."
    )

    exemptions: ClassVar[tuple[str, ...]] = ()  # settings that only let more pass, and so set no limit

    @cached_property
    def chosen_limits(self) -> set[str]:
        return self.model_fields_set - {"mode", "required", *self.exemptions}

    @property
    def is_binding(self) -> bool:
        """Whether the check runs even if a request leaves it out."""
        return self.required or bool(self.chosen_limits)

    def binds(self, setting: str) -> bool:
        """Whether a request may only tighten this setting."""
        return self.required or any(self.bears_on(setting, limit) for limit in self.chosen_limits)

    def bears_on(self, setting: str, limit: str) -> bool:
        """Whether a change of `setting` can let more pass than `limit` is set to."""
        return setting == limit or not (setting.startswith("max_") and limit.startswith("max_"))

    def is_tightened(self, setting: str, wanted: Self) -> bool:
        """Whether the other value that `wanted` has for the setting is sure to let no more pass."""
        old, new = getattr(self, setting), getattr(wanted, setting)
        if setting in self.exemptions:
            return set(new) <= set(old)
        return (
            setting.startswith("max_")
            and isinstance(new, int | float | Decimal)
            and (old is None or new < old)
        )

    def conflicts(self) -> Iterator[Conflict]:
        """Conflicts are checked only when a policy changes, so that a stored policy still loads."""
        return iter(())


class Reply(Struct, frozen=True):
    """A result, with the details of the call or delegation that it answers."""

    result: Result
    number: int | None = None  # None: it matches no call that is waiting
    tool: str | None = None
    worker: str | None = None
    host: str = ""
    target: int | None = None  # a digest of the call's arguments
    called_at: float = 0  # when the call was allowed; 0 if that is not known


class Turn(Struct, frozen=True, weakref=True):
    """One step as the checks see it."""

    step: Step
    now: float
    replies: Sequence[Reply] = ()
    first_number: int = 1  # calls are numbered within their run; step.calls[i] is first_number + i
    calls_made: int = 0  # allowed so far in this run
    id: str = ""  # unique to this step; also the id of its hold
    spend: Spend = field(default_factory=Spend)  # with this step's usage, and without its hold
    run_epoch: str = ""  # the same for all steps of a run, and new when a run starts afresh under an old id
    run_started_at: float = 0
    calls_forgiven: int = 0  # calls that no longer count towards `max_calls`, after a resume

    def enforces(self, check: str, settings: CheckSettings, limit: str) -> bool:
        """False if the limit should only warn: the check is advisory and the policy does not set the limit."""
        return check not in self.step.advisory or limit in settings.model_fields_set

    def measure_name(self, check: str, measure: str) -> str:
        """Advisory steps get their own measure names, because only explicitly set limits apply to them."""
        return _ADVISORY + measure if check in self.step.advisory else measure


class Verdict(Struct, frozen=True):
    outcome: Literal["pass", "warn", "trip", "skip"]
    message: str = ""  # for the agent: what was seen, with numbers, and what to do next
    evidence: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Any] | None = None  # a few numbers for this step's line in the timeline
    tool: str | None = None  # `tool` and `worker` separate one episode from another
    worker: str | None = None
    halt: bool = False  # end the run now
    retryable: bool = False  # the same action may pass later; never leads to a halt
    escalates: bool = True  # counts towards the refusals that halt a run
    until: float | None = None  # when its cause ends by itself, and so a halt for it does
    episode: str = ""  # names a cause that outlasts the run, so that all its refusals are one trip


class Limit(NamedTuple):
    """How a setting bounds a measure, so that a run's peak tells whether it would have been refused."""

    setting: str
    measure: str
    value: float | None  # None: no limit under these settings
    trips_at_value: bool = False  # and not only above it
    choice: str | None = None  # for a setting with choices: the choice that this measure tests

    def with_advisory(self, settings: CheckSettings) -> tuple["Limit", "Limit"]:
        """This limit, and a copy for the advisory measure (see `Turn.measure_name`)."""
        value = self.value if self.setting in settings.model_fields_set else None
        return self, self._replace(measure=_ADVISORY + self.measure, value=value)


PASS = Verdict("pass")
SKIP = Verdict("skip")

SettingsT = TypeVar("SettingsT", bound=CheckSettings)
StateT = TypeVar("StateT")


class Check(ABC, Generic[SettingsT, StateT]):
    """A check does no I/O and reads no clock. The engine owns modes, escalation and storage."""

    name: ClassVar[str]
    scope: ClassVar[Literal["run", "session"]] = "run"
    may_quote_calls: ClassVar[bool] = True  # so the engine masks secrets in its verdicts
    Settings: type[SettingsT]
    State: type[StateT]  # a msgspec.Struct or dataclass, with a default for every field

    @abstractmethod
    def applies(self, turn: Turn) -> bool:
        """Whether the step holds anything for this check. If not, nothing else is called."""

    def record(self, turn: Turn, state: StateT, settings: SettingsT) -> None:
        """Record what has already happened. Called whether or not the step is allowed."""

    @abstractmethod
    def judge(self, turn: Turn, state: StateT, settings: SettingsT) -> Verdict:
        """Judge the step without changing the state."""

    def measure(self, turn: Turn, state: StateT, settings: SettingsT) -> Mapping[str, float]:
        """The values that `judge` compares with its limits. A run's summary keeps the peak of each.

        A value must not depend on the setting that bounds it. A name holds letters, digits and underscores.
        """
        return {}

    def limits(self, settings: SettingsT) -> Sequence[Limit]:
        """The limits that these settings put on the measures. The policy preview uses them.

        For example, `Limit("max_sent", "sent", settings.max_sent)` bounds the measure `sent`.
        """
        return ()

    def admit(self, turn: Turn, state: StateT, settings: SettingsT) -> None:
        """Record the action. Called only after every check has allowed it."""

    def annotate(self, decision: Decision, turn: Turn, state: StateT, settings: SettingsT) -> None:
        """Add to the answer, once it is decided."""

    def describe(self, state: StateT, settings: SettingsT, now: float) -> dict[str, Any]:
        """Return the state as JSON values, for inspecting a session."""
        return {}


AnyCheck = Check[Any, Any]
