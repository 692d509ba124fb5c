"""Lists the kernels that an export may once have held, and that are no longer trusted."""

from collections import defaultdict
from functools import cache, partial

import sqlalchemy as sa

from kernelfarm_server.store import devices, revocations, runs
from kernelfarm_server.store.schema import environments, measurements, problems
from kernelfarm_server.store.trust import DOUBT
from kernelfarm_shared.distrust import Distrust, UntrustedKernel
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.spaces import Problem, SizeKey

m = measurements.c
_KEYS = "environment_id", "problem_id", "kernel_hash", "solution_id", "size"

_wrong = measurements.alias("wrong")
_EVER_WRONG = sa.select(_wrong.c.kernel_hash).where(_wrong.c.outcome == sa.literal_column("'wrong_result'"))
# An unfinished job exports its best screen, which its race may then find wrong.
MAY_BE_EXPORTED = (m.outcome == Outcome.OK) & ((m.purpose == "race") | m.kernel_hash.in_(_EVER_WRONG))
_RESULTS = sa.select(*(m[name] for name in _KEYS), m.purpose, DOUBT.label("doubt")).where(MAY_BE_EXPORTED)


def of_kind(connection: sa.Connection, kind: str, environment_name: str | None) -> Distrust:
    known = {row.id: row for row in connection.execute(sa.select(problems).filter_by(kind=kind))}
    results = _RESULTS.where(m.problem_id.in_(sa.select(problems.c.id).filter_by(kind=kind)))
    if environment_name is not None:
        results = results.where(m.environment_id.in_(sa.select(environments.c.id).filter_by(name=environment_name)))
    found = results.subquery().c
    keys = [found[name] for name in _KEYS]
    trusted_races = sa.func.count(sa.case(((found.purpose == "race") & found.doubt.is_(None), 1)))
    query = sa.select(*keys).group_by(*keys).having(sa.func.count(found.doubt) > 0, trusted_races == 0)
    sizes: defaultdict[tuple[str, str, str, str], list[SizeKey]] = defaultdict(list)
    for row in connection.execute(query.order_by(*keys)):
        if row.problem_id in known:
            sizes[row.environment_id, row.problem_id, row.kernel_hash, row.solution_id].append(row.size)
    environment = cache(partial(devices.environment, connection))
    kernels = [
        UntrustedKernel(
            environment=environment(environment_id),
            problem=Problem(kind=kind, name=known[problem_id].name, definition=known[problem_id].definition),
            kernel_hash=kernel_hash,
            solution=runs.solution_definitions(connection, [solution_id])[solution_id],
            sizes=own,
        )
        for (environment_id, problem_id, kernel_hash, solution_id), own in sizes.items()
    ]
    return Distrust(revoked=frozenset(revocations.hashes(connection)), kernels=tuple(kernels))
