"""Reads one side of a comparison: a job by its number or its label, an environment, or a job in an environment."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from pydantic import ValidationError

from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobState
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.views import JobFilter, JobSummary, WinnerFilter

FindJobs = Callable[[JobFilter], Iterable[JobSummary]]

_ENVIRONMENT = "[a-z0-9-]{1,60}-[0-9a-f]{8}"
_JOB = "(?P<job>[0-9]{1,15})|label:(?P<label>[^@~]+)(?:~(?P<back>[0-9]{1,3}))?"
_SIDE = re.compile(f"(?:{_JOB})(?:@(?P<within>{_ENVIRONMENT}))?|(?P<environment>{_ENVIRONMENT})")


@dataclass(frozen=True)
class Side:
    text: str
    winners: WinnerFilter
    # The label that names it, and the job that was found by that.
    label: str | None = None
    job: JobSummary | None = None
    # A later job with the label, which is not done.
    passed_over: JobSummary | None = None


def read_side(text: str, find_jobs: FindJobs | None, project: str | None) -> Side:
    """`label:NAME` is the last job with that label that is done, and `label:NAME~1` the one before it."""
    side = _SIDE.fullmatch(text.strip())
    if not side or (side["label"] and find_jobs is None):
        raise InputError(
            f"{text[:80]!r} is not a job or an environment. Write JOB, label:NAME, JOB@ENVIRONMENT or ENVIRONMENT"
        )
    if side["environment"]:
        return Side(side[0], WinnerFilter(environment=side["environment"], project=project, limit=1000))
    if side["job"] or find_jobs is None:
        return Side(side[0], WinnerFilter(job=int(side["job"]), environment=side["within"], limit=1000))
    back = int(side["back"] or 0)
    job, latest = _labelled(find_jobs, side["label"], back, project)
    passed_over = latest if not back and latest.id != job.id else None
    winners = WinnerFilter(job=job.id, environment=side["within"], limit=1000)
    return Side(side[0], winners, side["label"], job, passed_over)


def label_gaps(a: Side, b: Side) -> list[str]:
    """Says why the jobs that labels name are not the last two of one series, so that a regression would go unseen."""
    gaps = []
    if late := b.passed_over:
        gaps.append(f"The latest job of {b.text} is {late.id}, which is {late.state}, so it was not compared")
    # A job that was given no name has that of its file.
    if a.job and b.job and a.label == b.label and a.job.name != b.job.name and not b.job.options.name:
        gaps.append(
            f"The label {b.label} is on jobs of different files, {a.job.name} and {b.job.name}. Give each file a label "
            "of its own, or if one replaces the other, submit it with --name"
        )
    return gaps


def _labelled(find_jobs: FindJobs, label: str, back: int, project: str | None) -> tuple[JobSummary, JobSummary]:
    """Returns the job that a label names, and the latest with that label, in whatever state."""
    try:
        wanted = JobFilter(label=(label,), project=project)
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"]) from None
    recent = list(islice(find_jobs(wanted), wanted.limit))
    if len(projects := sorted({each.project for each in recent})) > 1:
        raise InputError(f"the projects {', '.join(projects)} all have jobs labelled {label}. Name the project")
    done = list(islice(find_jobs(wanted.model_copy(update={"state": JobState.DONE})), back + 1))
    if len(done) <= back:
        raise InputError(
            f"the label {label} is on {counted(len(done), 'job')} in the state done, and this takes {back + 1}. "
            f"'kernelfarm jobs --label {label}' lists them"
        )
    return done[back], recent[0]
