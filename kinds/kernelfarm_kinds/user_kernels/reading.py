"""Reads what a user sends as a job for a kernel of their own."""

from pydantic import ValidationError

from kernelfarm_kinds.user_kernels.definition import KernelJob
from kernelfarm_kinds.user_kernels.submission import checked_submission
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import Submission


def read_submission(name: str, content: bytes, sizes: str | None) -> Submission:
    """Reads a `KernelJob` as JSON, which is how `tune_kernel` sends it."""
    if sizes:
        raise InputError(Mistake("this job has its own sizes", name))
    try:
        return checked_submission(name, KernelJob.model_validate_json(content))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])
        raise InputError(*(Mistake(each, name) for each in problems)) from None
