"""Keyset paging, newest first or sorted."""

import operator
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic import FiniteFloat, TypeAdapter, ValidationError
from pydantic_core import to_json

from kernelfarm_server.store.database import Row
from kernelfarm_server.store.schema import Text
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.views import Filter, Page, TimeFilter

Item = TypeVar("Item")
Query = sa.Select[*tuple[Any, ...]]
# What a table can be sorted by: expressions of its columns, by name.
SortKeys = Mapping[str, sa.ColumnElement[Any]]

_NUMBER: TypeAdapter[float | None] = TypeAdapter(FiniteFloat | None)
_TEXT: TypeAdapter[str | None] = TypeAdapter(str | None)
_NOT_A_NEXT = "'before' must be the 'next' of a page with the same sort. Start again from the first page"


def page_query(query: Query, table: sa.Table, wanted: Filter, keys: SortKeys | None = None) -> Query:
    """Limits a query to a page, and one row more, which tells whether another page follows.

    Rows that lack the key by which they are sorted come last.
    """
    if isinstance(wanted, TimeFilter) and wanted.since:
        query = query.where(table.c.created_at >= epoch_seconds(wanted.since))
    if isinstance(wanted, TimeFilter) and wanted.until:
        query = query.where(table.c.created_at < epoch_seconds(wanted.until))
    name, descending = _sorting(wanted)
    key = None if name == "created" else (keys or {})[name]
    if wanted.before is not None:
        query = query.where(_follows(table.c.id, key, wanted.before, descending))
    if key is not None:
        query = query.add_columns(key := key.label("sort_key"))
    return query.order_by(*_order(table.c.id, key, descending)).limit(wanted.limit + 1)


def page_order(page: sa.Subquery, wanted: Filter) -> list[sa.ColumnElement[Any]]:
    """Returns the order of a `page_query`, for a query that joins it with other tables."""
    return _order(page.c.id, page.c.get("sort_key"), _sorting(wanted)[1])


def _sorting(wanted: Filter) -> tuple[str, bool]:
    sort = getattr(wanted, "sort", None) or "-created"
    return sort.removeprefix("-"), sort.startswith("-")


def _order(
    number: sa.ColumnElement[Any], key: sa.ColumnElement[Any] | None, descending: bool
) -> list[sa.ColumnElement[Any]]:
    direction = sa.desc if descending else sa.asc
    return [direction(number)] if key is None else [direction(key).nulls_last(), direction(number)]


def _follows(
    number: sa.ColumnElement[Any], key: sa.ColumnElement[Any] | None, before: int | str, descending: bool
) -> sa.ColumnElement[bool]:
    """Returns the clause for the rows that come after the last of the page before."""
    is_later = operator.lt if descending else operator.gt
    last_id, colon, spelt_key = str(before).partition(":")
    if (key is None) == bool(colon):
        raise InputError(_NOT_A_NEXT)
    later_id: sa.ColumnElement[bool] = is_later(number, int(last_id))
    if key is None:
        return later_id
    is_number = isinstance(key.type, sa.Integer | sa.Float)
    try:
        value = (_NUMBER if is_number else _TEXT).validate_json(spelt_key)
    except ValidationError:
        raise InputError(_NOT_A_NEXT) from None
    if value is None:
        return key.is_(None) & later_id
    last = sa.literal(value, sa.Double if is_number else Text)
    return sa.or_(is_later(key, last), (key == last) & later_id, key.is_(None))


def page_of(rows: list[Row], wanted: Filter, view: Callable[[Row], Item]) -> Page[Item]:
    shown = rows[: wanted.limit]
    return Page(items=[view(row) for row in shown], next=_place(shown[-1]) if len(rows) > len(shown) else None)


def _place(row: Row) -> int | str:
    """Says where a row stands in its list. This includes its key, as the row may change or go before the next page."""
    return f"{row.id}:{to_json(row.sort_key).decode()}" if "sort_key" in row._fields else int(row.id)


def epoch_seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
