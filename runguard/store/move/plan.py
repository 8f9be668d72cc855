"""Decides from what the targets hold which stores may be copied. It raises before anything is written."""

from runguard.store.move import postgres, redis_target
from runguard.store.move.base import MoveError

_NOTHING_WRITTEN = "Nothing was written."
_EMPTY_REDIS = "name an empty Redis, or an unused database number, in RUNGUARD_REDIS_URL."


def needs_database(name: str, found: postgres.Contents, installation: str, with_state: bool) -> bool:
    """False if Postgres has this installation's data already, which production may have added to."""
    if (unfinished := found.unfinished) is not None:
        if unfinished.installation != installation:
            raise MoveError(
                f"{name} holds an unfinished move from another data folder. {_NOTHING_WRITTEN} "
                "Run the move from that folder again, or name an empty database."
            )
        if unfinished.with_state and not with_state:
            raise MoveError(
                f"{name} holds an unfinished move that included Redis. {_NOTHING_WRITTEN} "
                "Set RUNGUARD_REDIS_URL as it was then, or name an empty database."
            )
        return True
    if found.installation == installation:
        return False
    if found.other_data is not None:
        raise MoveError(
            f"{name} already holds {found.other_data}. A move never merges. {_NOTHING_WRITTEN} "
            "Create an empty database, and name it in RUNGUARD_DATABASE_URL."
        )
    return True


def needs_state(
    name: str,
    found: redis_target.Contents,
    installation: str,
    app_uids: set[str],
    has_state_file: bool,
    database_move_id: str | None,
) -> bool:
    """False if Redis has this installation's state already. `database_move_id`: the database is being moved."""
    mark = found.mark
    if mark is not None and mark.installation == installation:
        if not mark.is_copied or mark.move_id == database_move_id:
            if not has_state_file:
                raise MoveError(f"{name} holds an unfinished move of a state file that is gone. Put it back.")
            return True
        if mark.with_database and database_move_id is not None:
            raise MoveError(
                f"{name} holds the state of an earlier move into another database. {_NOTHING_WRITTEN} "
                f"Name that database, or start over: {_EMPTY_REDIS}"
            )
        return False
    is_ours = not found.app_uids.isdisjoint(app_uids)
    if is_ours and not has_state_file:
        return False
    if is_ours and found.other_data is not None:
        raise MoveError(
            f"{name} has been used with these apps already ({found.other_data}). A move never merges. "
            f"{_NOTHING_WRITTEN} To keep that state and move just the database, unset RUNGUARD_REDIS_URL for "
            f"this command. To move the state file too, {_EMPTY_REDIS}"
        )
    other = "a move from another data folder" if mark is not None else found.other_data
    if found.other_apps is not None and not is_ours:
        other = "; ".join(filter(None, [f"apps: {found.other_apps}", other]))
    if other is not None:
        raise MoveError(
            f"{name} already holds another RunGuard's data ({other}). A move never merges. "
            f"{_NOTHING_WRITTEN} Instead, {_EMPTY_REDIS}"
        )
    return has_state_file
