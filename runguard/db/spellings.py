"""Finds a stored name that was typed in another letter case, or with stray spaces."""

import re

from sqlalchemy import ColumnElement, Connection, func, select

from runguard.common.typed import fold

_BEYOND_ASCII = re.compile(r"[^!-~]+")


def spellings(
    connection: Connection, column: ColumnElement[str], typed: str, *scope: ColumnElement[bool]
) -> list[str]:
    """Each way in which the column spells this name, in order."""
    # Which other letters a database can put in lower case depends on its locale, so it compares only ASCII.
    pattern = _BEYOND_ASCII.sub("%", re.sub(r"[/%_]", r"/\g<0>", typed.strip())).lower()
    is_similar = func.lower(func.trim(column), type_=column.type).like(pattern, escape="/")
    similar = connection.scalars(select(column).distinct().where(*scope, is_similar))
    return sorted(name for name in similar if fold(name) == fold(typed))
