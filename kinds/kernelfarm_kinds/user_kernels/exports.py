"""The files that are made from the winners of a user's kernel."""

from collections.abc import Callable, Sequence

from kernelfarm_shared.spaces import Export, Winner

EXPORTERS: dict[str, Callable[[Sequence[Winner]], Export]] = {}
