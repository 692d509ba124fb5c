"""Keyset paging, newest first."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import sqlalchemy as sa

from kernelfarm_server.store.database import Row
from kernelfarm_shared.views import Filter, Page, TimeFilter

Item = TypeVar("Item")
Query = sa.Select[*tuple[Any, ...]]


def page_query(query: Query, table: sa.Table, wanted: Filter) -> Query:
    """Limits a query to a page, and one row more, which tells whether another page follows."""
    if wanted.before is not None:
        query = query.where(table.c.id < wanted.before)
    if isinstance(wanted, TimeFilter) and wanted.since:
        query = query.where(table.c.created_at >= epoch_seconds(wanted.since))
    if isinstance(wanted, TimeFilter) and wanted.until:
        query = query.where(table.c.created_at < epoch_seconds(wanted.until))
    return query.order_by(table.c.id.desc()).limit(wanted.limit + 1)


def page_of(rows: list[Row], wanted: Filter, view: Callable[[Row], Item]) -> Page[Item]:
    shown = rows[: wanted.limit]
    return Page(items=[view(row) for row in shown], next=shown[-1].id if len(rows) > len(shown) else None)


def epoch_seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
