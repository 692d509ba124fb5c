"""Chooses between a config and a type, for the commands and the API alike."""

from kernelfarm_kinds.gemm_kind.submission import config_submission, type_submission
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Submission


def gemm_submission(
    name: str, config: bytes | None, letters: str | None, transposes: str | None, sizes: str | None
) -> Submission:
    if config is not None:
        if letters is not None or transposes is not None:
            raise InputError("a config names its own types and transposes. Give either a config, or a type")
        return config_submission(name, config, sizes)
    if letters is None or sizes is None:
        raise InputError(
            "give a config, or else a type and sizes, such as --type HHS --trans TN --sizes 4096x4096x4096"
        )
    return type_submission(letters, "NN" if transposes is None else transposes, sizes)
