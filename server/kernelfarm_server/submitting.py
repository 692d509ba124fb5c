"""Takes a job in, unless it can prove within a second that none of it can run."""

import itertools
import time
from collections import Counter
from collections.abc import Sequence

from sqlalchemy.exc import IntegrityError

from kernelfarm_kinds.registry import kind_named
from kernelfarm_server.access import Caller
from kernelfarm_server.errors import Conflict
from kernelfarm_server.farm import Farm
from kernelfarm_server.store import data_pieces, devices, jobs, labels, runs
from kernelfarm_shared.architectures import ARCHITECTURES, Architecture
from kernelfarm_shared.canonical import digest
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.jobs import DEFAULT_PROJECT, JobOptions
from kernelfarm_shared.spaces import Rejection, Submission
from kernelfarm_shared.views import Role

_PROOF_SECONDS = 0.8
_LATER_FIELDS = ("data", "project", "name", "labels", "max_kernels")


def request_digest(submission: Submission, options: JobOptions) -> str:
    """Names a request. Fields that 0.1.0 lacked count only where they are set, so that its stored digests hold."""
    parts = submission.model_dump(mode="json"), options.model_dump(mode="json")
    return digest([{key: value for key, value in part.items() if value or key not in _LATER_FIELDS} for part in parts])


def submit(
    farm: Farm,
    submitter: Caller | str,
    submission: Submission,
    options: JobOptions,
    *,
    idempotency_key: str | None = None,
    local: Environment | None = None,
) -> int:
    """Stores a job, and returns its id. Every job is made here, so this is where the submitter's rights are checked.

    A bare name stands for a submitter with no further rights. `local` ties the job to the environment of the
    `kernelfarm tune` that runs it, on the user's own machine, so it needs none.
    """
    caller = Caller(submitter, Role.SUBMITTER) if isinstance(submitter, str) else submitter
    if kind_named(submission.kind).runs_users_code and not local:
        caller.require_own_kernels()
    if caller.max_priority is not None and (options.retime_of is not None or not options.priority):
        # Nobody chose this priority, so a lower ceiling replaces it.
        options = options.model_copy(update={"priority": min(options.priority, caller.max_priority)})
    request = request_digest(submission, options)
    if (first := _made_with_key(farm, caller, idempotency_key, request)) is not None:
        return first
    caller.require_priority(options.priority)
    architectures = [local.architecture] if local else _possible_architectures(farm, submission.kind, options)
    _refuse_if_hopeless(submission, architectures)
    try:
        with farm.database.write() as connection:
            if options.retime_of is not None:
                # Its finalists must not be deleted before this job has raced them.
                jobs.lock(connection, options.retime_of)
            job_id = jobs.add(
                connection,
                owner=caller.name,
                name=options.name or submission.name,
                project=options.project or DEFAULT_PROJECT,
                kind=submission.kind,
                submission=submission.model_dump(mode="json"),
                options=options.model_dump(mode="json"),
                priority=options.priority,
                request_digest=request,
                idempotency_key=idempotency_key,
                local_environment_id=local and local.id,
            )
            labels.add(connection, job_id, options.labels)
            if missing := data_pieces.keep_for_job(connection, job_id, submission.data):
                raise InputError(
                    f"the farm lacks data that this job needs: {', '.join(missing)}. "
                    "Upload each with Client.upload_data or PUT /api/v1/data/SHA256, and submit it again"
                )
    except IntegrityError:
        # The same key may have come twice at once.
        if (first := _made_with_key(farm, caller, idempotency_key, request)) is None:
            raise
        return first
    farm.news.set()
    return job_id


def _made_with_key(farm: Farm, caller: Caller, key: str | None, request: str) -> int | None:
    """Returns the job that an earlier request with this key made. Raises Conflict if that request was another."""
    with farm.database.read() as connection:
        first = jobs.with_idempotency_key(connection, caller.name, key) if key else None
    if first is not None and first.request_digest != request:
        raise Conflict(f"this Idempotency-Key made job {first.id} from another request. Use a new key")
    return None if first is None else int(first.id)


def retiming_of(farm: Farm, job_id: int, new_labels: Sequence[str] = ()) -> tuple[Submission, JobOptions]:
    """Returns what to submit so that the job's finalists race again, on the same models with today's drivers.

    The new job has the same project and name. It has only the new labels, as a commit's would no longer be true.
    """
    with farm.database.read() as connection:
        job = jobs.get(connection, job_id)
        models = {run.device_model for run in runs.of_jobs(connection, [job_id]) if run.tally["sizes_won"]}
        submission = jobs.submission(connection, job_id)
    if not models:
        raise Conflict(f"job {job_id} has no winner to time again")
    kept = JobOptions.model_validate(job.options).model_dump(include={"protocol", "cache", "priority"})
    kept["project"] = None if job.project == DEFAULT_PROJECT else job.project
    kept["name"] = None if job.name == submission.name else job.name
    return submission, JobOptions(
        on=tuple(sorted(models)), fresh=True, retime_of=job_id, labels=tuple(new_labels), **kept
    )


def _possible_architectures(farm: Farm, kind: str, options: JobOptions) -> list[Architecture]:
    """Lists where a job might run: the fleet's architectures, then all others, which may yet join."""
    with farm.database.read() as connection:
        enrolled = [each for each in devices.every_environment(connection) if options.targets(each.device_model)]
    suited = filter(kind_named(kind).runs_in, enrolled)
    return list(dict.fromkeys([*(each.architecture for each in suited), *ARCHITECTURES.values()]))


def _refuse_if_hopeless(submission: Submission, architectures: Sequence[Architecture]) -> None:
    deadline = time.monotonic() + _PROOF_SECONDS
    refusals = []
    for architecture in architectures:
        rejections: Counter[str] = Counter()
        remedies: dict[str, str] = {}
        for space in kind_named(submission.kind).spaces(submission, architecture, sample=True):
            if space.contest.entrants:
                return
            walk = itertools.product(*(range(len(axis.values)) for axis in space.axes))
            for point in walk if space.sizes else ():
                solution = space.solution(point)
                if not isinstance(solution, Rejection) or time.monotonic() > deadline:
                    return
                rejections[solution.rule] += 1
                remedies.setdefault(solution.rule, solution.message)
        why = describe_rejections(rejections, remedies)
        refusals.append(f"none of {rejections.total()} candidates can run on {architecture.name}: {why}")
    elsewhere = ". Nor can any run on another architecture" if len(refusals) > 1 else ""
    raise InputError(Mistake(refusals[0] + elsewhere, submission.name))


def describe_rejections(rejections: Counter[str], remedies: dict[str, str]) -> str:
    return "; ".join(f"{count} fail {rule} ({remedies[rule]})" for rule, count in rejections.most_common(3))
