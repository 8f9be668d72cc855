"""What a check is. See docs/writing-a-check.md."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct, field
from pydantic import BaseModel, ConfigDict, Field

from runguard.wire import Decision, Result, Spend, Step

MAX_COUNT = 10**12
_ADVISORY = "advisory_"


class Conflict(NamedTuple):
    """Settings that are each valid, and together can never trip."""

    settings: tuple[str, ...]  # a change of one of these is refused, in the name of the first that changed
    problem: str  # with the values, and the fix


class CheckSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    mode: Literal["enforce", "shadow", "off"] = Field(
        "enforce", description="`shadow` records what would have tripped and refuses nothing."
    )
    required: bool = Field(False, description="Requests can neither leave this check out nor override it.")

    def loosens(self, setting: str, value: Any) -> bool:
        """Whether a request's override of `setting` must be ignored."""
        return False

    def conflicts(self) -> Iterator[Conflict]:
        """Unlike a validator, this refuses only a change, so a policy that is stored already still loads."""
        return iter(())


class Reply(Struct, frozen=True):
    """A result, with what is known of the call or delegation that it answers."""

    result: Result
    number: int | None = None  # None: it matches no call that is waiting
    tool: str | None = None
    worker: str | None = None
    host: str = ""
    target: int | None = None  # a digest of the call's arguments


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
    calls_forgiven: int = 0  # by resuming a run that had reached its limit of calls

    def enforces(self, check: str, settings: CheckSettings, limit: str) -> bool:
        """False where the door asks that a limit which nobody has set should only warn."""
        return check not in self.step.advisory or limit in settings.model_fields_set

    def measure_name(self, check: str, measure: str) -> str:
        """What an advisory step measures is kept apart, since only a limit that someone has set binds it."""
        return _ADVISORY + measure if check in self.step.advisory else measure


class Verdict(Struct, frozen=True):
    outcome: Literal["pass", "warn", "trip", "skip"]
    message: str = ""  # for the agent: what was seen, with numbers, and what to do next
    evidence: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Any] | None = None  # a few numbers for this step's line in the timeline
    tool: str | None = None  # with `worker`, what tells one episode from another
    worker: str | None = None
    halt: bool = False  # end the run now
    retryable: bool = False  # the same action may pass later; never leads to a halt
    escalates: bool = True  # counts towards the refusals that halt a run


class Limit(NamedTuple):
    """How a setting bounds a measure, so that a run's peak tells whether it would have been refused."""

    setting: str
    measure: str
    value: float | None  # None: these settings leave the measure free
    trips_at_value: bool = False  # and not only above it
    choice: str | None = None  # where the measure says whether this value of the setting refuses

    def with_advisory(self, settings: CheckSettings) -> tuple["Limit", "Limit"]:
        """This limit, and its twin for what `Turn.measure_name` keeps apart."""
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
        """Note what has happened. This counts whatever the decision is."""

    @abstractmethod
    def judge(self, turn: Turn, state: StateT, settings: SettingsT) -> Verdict:
        """Judge the step without changing the state."""

    def measure(self, turn: Turn, state: StateT, settings: SettingsT) -> Mapping[str, float]:
        """What `judge` is about to compare with its limits. A run's summary keeps the peak of each."""
        return {}

    def limits(self, settings: SettingsT) -> Sequence[Limit]:
        """The bounds that these settings put on the measures. A policy's preview is counted from them."""
        return ()

    def admit(self, turn: Turn, state: StateT, settings: SettingsT) -> None:
        """Note the action, which every check has allowed."""

    def annotate(self, decision: Decision, turn: Turn, state: StateT, settings: SettingsT) -> None:
        """Add to the answer, once it is decided."""

    def describe(self, state: StateT, settings: SettingsT, now: float) -> dict[str, Any]:
        """The state for someone who inspects the session, as JSON values."""
        return {}


AnyCheck = Check[Any, Any]
