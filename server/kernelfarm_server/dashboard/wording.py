"""How times and differences read on a page."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from kernelfarm_kinds.registry import solution_text
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.phrases import figure, spelled

# By the type of pydantic's error. The braces take its context.
_DEMANDS = {
    "missing": "must be given",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number",
    "bool_parsing": "must be true or false",
    "greater_than_equal": "must be at least {ge:,}",
    "less_than_equal": "must be at most {le:,}",
    "less_than": "must be below {lt:,}",
    "string_too_short": "must not be empty",
    "string_too_long": "must have at most {max_length:,} characters",
    "too_long": "must have at most {max_length:,} entries",
    "enum": "must be {expected}",
    "literal_error": "must be {expected}",
    "datetime_from_date_parsing": "must be a date such as 2026-12-31",
}
_LONGEST_QUOTE = 40
_FIELDS = {
    "--type": "The field Type",
    "--trans": "The field Transposes",
    "--sizes": "The field Sizes",
    "Its path starts from the folder of this one": "Choose it under “Its source, headers and arrays”",
    "give --newest": "Tick “Newest”",
    "give --allow-slower": "Accept the setbacks",
}


def microseconds(nanoseconds: float) -> str:
    return figure(nanoseconds / 1000)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s" if minutes else f"{rest} s"


def moment(when: datetime | float) -> str:
    exact = when.astimezone(UTC) if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC)
    return f"{exact:%Y-%m-%d %H:%M} UTC"


def differences(solution: Json, other: Json) -> str:
    """Spells the parameters in which `solution` differs from `other`."""
    names = [name for name in solution | other if solution.get(name) != other.get(name)]
    return ", ".join(f"{name} {spelled(solution.get(name))}" for name in names)


def distinct_names(kind: str, solutions: Sequence[Json]) -> list[str]:
    """Names kernels by their main parameters. Namesakes also get the others that tell them apart."""
    names = [solution_text(kind, each) for each in solutions]
    namesakes = defaultdict(list)
    for name, solution in zip(names, solutions, strict=True):
        namesakes[name].append(solution)

    def in_full(name: str, solution: Json) -> str:
        keys = dict.fromkeys(key for each in namesakes[name] for key in each)
        own = (key for key in keys if any(each.get(key) != solution.get(key) for each in namesakes[name]))
        return ", ".join([name, *(f"{key} {spelled(solution.get(key))}" for key in own)])

    return list(map(in_full, names, solutions))


def words(text: str) -> list[str]:
    """Splits what was typed into one field, such as labels, at commas and spaces."""
    return text.replace(",", " ").split()


def for_the_form(text: str) -> str:
    """Rewords a reader's message, which names a command's options, so that it names a form's fields."""
    for option, field in _FIELDS.items():
        text = text.replace(f". {option}", f". {field}").replace(option, field[0].lower() + field[1:])
    return text


def complaints(errors: Iterable[Mapping[str, Any]]) -> list[str]:
    """Words pydantic's errors for someone who has filled in a form, or typed an address."""

    def complaint(error: Mapping[str, Any]) -> str:
        names = [part for part in error["loc"] if isinstance(part, str) and part not in ("query", "path", "[key]")]
        field = (names[0] if names else "this").replace("_", " ").capitalize()
        if error["type"] == "spelling":
            return str(error["msg"][0].upper() + error["msg"][1:])
        demand = _DEMANDS.get(error["type"], "is not written as it must be").format(**error.get("ctx", {}))
        given = error["input"]
        quote = f". It is “{str(given)[:_LONGEST_QUOTE]}”" if given and isinstance(given, str | int) else ""
        return f"{field} {demand}{quote}"

    return list(map(complaint, errors))
