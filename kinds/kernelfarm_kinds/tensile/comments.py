"""Finds the comments of a YAML text, which its parser drops."""

import yaml


def comments_in(text: str) -> list[str]:
    """Returns each comment from its `#` on. The text must be valid YAML."""
    lines = text.splitlines()
    last = max((number for number, line in enumerate(lines) if "#" in line), default=-1)
    # By line, the column where a comment can start at the earliest, as a `#` inside a scalar is none.
    starts: dict[int, int] = {}
    for token in yaml.scan(text, Loader=yaml.CSafeLoader):
        if token.start_mark.line > last:
            break
        if isinstance(token, yaml.ScalarToken):
            starts |= {number: len(lines[number]) for number in range(token.start_mark.line, token.end_mark.line)}
            starts[token.end_mark.line] = token.end_mark.column
    found = (line[starts.get(number, 0) :].partition("#") for number, line in enumerate(lines[: last + 1]))
    return [sign + rest for _, sign, rest in found if sign]
