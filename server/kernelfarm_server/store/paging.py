"""Keyset paging, newest first or sorted."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

import sqlalchemy as sa

from kernelfarm_server.store.database import Row
from kernelfarm_shared.views import Filter, Page, TimeFilter

Item = TypeVar("Item")
Query = sa.Select[*tuple[Any, ...]]
# What a table can be sorted by: expressions of its columns, by name.
SortKeys = Mapping[str, sa.ColumnElement[Any]]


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
        query = query.where(_follows(table, key, wanted.before, descending))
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
    table: sa.Table, key: sa.ColumnElement[Any] | None, last_id: int, descending: bool
) -> sa.ColumnElement[bool]:
    """Returns the clause for the rows that come after the one with this id."""
    later_id = table.c.id < last_id if descending else table.c.id > last_id
    if key is None:
        return later_id
    last = sa.select(key).select_from(table).where(table.c.id == last_id).correlate(None).scalar_subquery()
    among_keyless = key.is_(None) & (last.is_not(None) | later_id)
    return (key < last if descending else key > last) | ((key == last) & later_id) | among_keyless


def page_of(rows: list[Row], wanted: Filter, view: Callable[[Row], Item]) -> Page[Item]:
    shown = rows[: wanted.limit]
    return Page(items=[view(row) for row in shown], next=shown[-1].id if len(rows) > len(shown) else None)


def epoch_seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
