"""Turns a T1 file's Search, Budget and Device into the options of a job."""

import math

from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.user_kernels import values
from kernelfarm_kinds.user_kernels.draft import Draft
from kernelfarm_kinds.user_kernels.space import MOST_EXHAUSTIVE_CONFIGURATIONS
from kernelfarm_kinds.user_kernels.strategies import SEARCH_OF_STRATEGY
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_shared.jobs import MAX_DURATION_SECONDS

_SEARCHES = SEARCH_OF_STRATEGY | {
    "Deterministic": "exhaustive",
    "Random": "random",
    "MCMC": "model",
    "ProfileBased": "model",
}
_BUDGETS = {name: name for name in ("TuningDuration", "ConfigurationCount", "ConfigurationFraction")}
_BUDGET_OF_ATTRIBUTE = {
    "time_limit": "TuningDuration",
    "max_fevals": "ConfigurationCount",
    "fraction": "ConfigurationFraction",
}
_LARGEST = (1 << 31) - 1


def read_device(draft: Draft, item: Item) -> None:
    entries = values.fields(item, (), ("Name", "PlatformId", "DeviceId"))
    for key in ("PlatformId", "DeviceId"):
        if key in entries and entries[key].value != 0:
            raise entries[key].error(f"kernelfarm lacks {key}. Remove it, and give part of the device's Name")
    if "Name" in entries:
        if not 0 < len(name := entries["Name"].text()) <= 200:
            raise entries["Name"].must_be("part of a device's name")
        draft.options["on"] = (name,)


def read_search_and_budget(draft: Draft, search: Item | None, budget: Item | None) -> None:
    """The job must be whole by now, as a fraction of its configurations is counted."""
    entries = values.fields(search, (), ("Name", "Attributes")) if search else {}
    if name := entries.get("Name"):
        draft.options["search"] = values.choice(name.called("search"), _SEARCHES)
        if draft.options["search"] == "model":
            draft.findings.note(
                name, f"kernelfarm's own search, which learns a model, takes the place of {name.text()}"
            )
    for item in entries["Attributes"].items() if "Attributes" in entries else ():
        with draft.findings.attempt():
            attribute = values.fields(item.called("an attribute"), ("Name", "Value"))
            value = attribute["Value"].called(key := attribute["Name"].text()[:60])
            if key == "seed":
                draft.options["seed"] = _count(value, 0)
            elif key in _BUDGET_OF_ATTRIBUTE:
                _limit(draft, _BUDGET_OF_ATTRIBUTE[key], value)
            else:
                known = ", ".join([*_BUDGET_OF_ATTRIBUTE, "seed"])
                lacking = f"kernelfarm's search lacks the attribute {key!r}"
                raise attribute["Name"].error(f"{lacking}. Remove it: there are only {known}")
    for item in budget.items() if budget else ():
        with draft.findings.attempt():
            limit = values.fields(item.called("a budget"), ("Type", "BudgetValue"))
            _limit(draft, values.choice(limit["Type"], _BUDGETS), limit["BudgetValue"])
    count = math.prod(len(each) for _, each in draft.job["parameters"])
    if draft.options.get("search") == "exhaustive" and MOST_EXHAUSTIVE_CONFIGURATIONS < count <= _LARGEST:
        # Without a count, so large a space would get a default budget.
        draft.options.setdefault("max_kernels", count)


def _limit(draft: Draft, budget_type: str, item: Item) -> None:
    """Of several limits, the first that is reached ends the job."""
    amount: float
    if budget_type == "TuningDuration":
        if not 0 < (amount := values.number(item)) <= MAX_DURATION_SECONDS:
            raise item.must_be("seconds, above 0 and within ten years")
    else:
        amount = _count(item, 1) if budget_type == "ConfigurationCount" else _share_of_kernels(draft, item)
    option = "budget_seconds" if budget_type == "TuningDuration" else "max_kernels"
    draft.options[option] = min(amount, draft.options.get(option, amount))


def _count(item: Item, least: int) -> int:
    if not least <= (count := values.number(item)) <= _LARGEST or count != int(count):
        raise item.must_be(f"a whole number from {least} to {_LARGEST:,}")
    return int(count)


def _share_of_kernels(draft: Draft, item: Item) -> int:
    # These bring in NumPy.
    from kernelfarm_kinds.user_kernels.planning import MOST_WORK_ON_A_SERVER, kernel_count
    from kernelfarm_kinds.user_kernels.whole_space import TooMuchWork

    if not 0 < (share := values.number(item)) <= 1:
        raise item.must_be("above 0 and at most 1")
    try:
        count = kernel_count(submitted_job(draft.finished().submission), MOST_WORK_ON_A_SERVER)
    except TooMuchWork:
        raise item.error("this space takes too long to count. Give a ConfigurationCount") from None
    return max(math.ceil(round(share * count, 6)), 1)
