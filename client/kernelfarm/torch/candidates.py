"""The kernels of a release that may serve one form of weight, and the counts of tokens that they cover."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from kernelfarm.torch.routes import Form
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.releases.catalogue import Arrangement
from kernelfarm_kinds.releases.selection import Call, Choice, Selector
from kernelfarm_kinds.releases.tables import Table
from kernelfarm_kinds.workloads.calls import Ignored, problem_type_of

# Up to here, counts are the batches of decoding. Two far larger ones are more likely two prompts than a range's ends.
DECODING_TOKENS = 256


class Candidates:
    def __init__(self, tables: Sequence[Table], form: Form) -> None:
        self._form = form
        # The winner of each tuned count of tokens.
        self.winners: dict[int, str] = {}
        self._choices: dict[str, tuple[Selector, Choice]] = {}
        try:
            spelling = problem_type_of(form.type, form.transposes).spelling
        except Ignored:
            spelling = None
        for table in tables:
            if table.problem_type.spelling == spelling and table.problem_type.strided_batched:
                selector = Selector(table)
                # Rows with leading dimensions of their own are the longer, and give way to those without.
                for row in sorted(table.rows, key=lambda row: -len(row.size)):
                    tokens = row.size[1] // form.chosen
                    if row.size[:4] == form.size(tokens * form.chosen) and all(row.size[:4]):
                        self.winners[tokens] = row.kernel
                        self._choices[row.kernel] = selector, Choice(table, row.kernel, row, row.time_ns)
        self.tuned = sorted(self.winners)

    def __contains__(self, kernel: str) -> bool:
        return kernel in self._choices

    def between(self) -> Iterator[int]:
        """Gives the counts of the tuned range that were not tuned themselves, in rising order."""
        for low, high in itertools.pairwise(self.tuned):
            if high <= max(2 * low, DECODING_TOKENS):
                yield from range(low + 1, high)

    def neighbours(self, tokens: int) -> list[int]:
        """Returns the next tuned count on either side, and this one if it is tuned."""
        return self.tuned[max(bisect_left(self.tuned, tokens) - 1, 0) : bisect_right(self.tuned, tokens) + 1]

    def arrangement(self, kernel: str, rows: int) -> Arrangement | None:
        """Returns None if the kernel assumes something of its size that this count of the input's rows breaks."""
        selector, choice = self._choices[kernel]
        size = Size.of(choice.table.problem_type, self._form.size(rows))
        return Arrangement(choice, size, swapped=True) if selector.can_run(kernel, Call(size, in_place=True)) else None
