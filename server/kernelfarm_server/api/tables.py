"""Streams every page of a query as CSV or JSON Lines."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from kernelfarm_shared.views import Filter, Page, Worded

Wanted = TypeVar("Wanted", bound=Filter)
TableFormat = Literal["csv", "jsonl"]

_PAGE = 1000
# They only repeat other fields in words.
_NOT_IN_CSV = set(Worded.model_fields)


def stream(
    fetch: Callable[[Wanted], Page[Any]], wanted: Wanted, model: type[BaseModel], table_format: TableFormat
) -> StreamingResponse:
    media_type = "text/csv" if table_format == "csv" else "application/x-ndjson"
    return StreamingResponse(table_text(fetch, wanted, model, table_format), media_type=media_type)


def table_text(
    fetch: Callable[[Wanted], Page[Any]], wanted: Wanted, model: type[BaseModel], table_format: TableFormat
) -> Iterator[str]:
    wanted = wanted.model_copy(update={"limit": _PAGE})
    # The first page is read before the answer starts, so that an outage is still a proper error.
    pages = _pages(fetch, wanted, fetch(wanted))
    if table_format == "csv":
        return _csv(pages, [name for name in model.model_fields if name not in _NOT_IN_CSV])
    return ("".join(f"{item.model_dump_json()}\n" for item in page.items) for page in pages)


def _pages(fetch: Callable[[Wanted], Page[Any]], wanted: Wanted, page: Page[Any]) -> Iterator[Page[Any]]:
    yield page
    while page.next is not None:
        yield (page := fetch(wanted.model_copy(update={"before": page.next})))


def _csv(pages: Iterable[Page[Any]], columns: list[str]) -> Iterator[str]:
    yield csv_text([columns])
    for page in pages:
        yield csv_text(item.model_dump(mode="json", exclude=_NOT_IN_CSV).values() for item in page.items)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Writes rows as CSV, in which no text can be taken for a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, separators=(",", ":"))
    # A spreadsheet would run it as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
