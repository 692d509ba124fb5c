"""Cuts a long table into numbered pages."""

import math
from collections.abc import Sequence

from kernelfarm_shared.canonical import Json


def paged(items: Sequence[object], page: int, length: int = 100) -> Json:
    """Returns the items `shown`, the `page` and the count of `pages`. A page past the end gives the last."""
    pages = max(math.ceil(len(items) / length), 1)
    page = min(page, pages)
    return {"shown": items[(page - 1) * length : page * length], "page": page, "pages": pages}
