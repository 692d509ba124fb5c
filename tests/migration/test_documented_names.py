"""Every command, option and Python name that the docs of 0.1.0 show still exists. These lists may only grow."""

import importlib.util
import inspect
import runpy
import sys
from operator import attrgetter

import pytest

import kernelfarm
from tests import needs
from tests.migration.stored import RELEASE

SEARCH = "--sizes 8x8x8 --budget 10m --search model --seed 1 --cache cold --fresh --device cpu --out out"
GEMM = "--type HHS --trans TN --workload app.log --protocol config"
FLEET = "--wait --on H100 --priority 1"
LOCAL = "--local --data data"

# Each also takes --json.
COMMANDS = {
    "tune": f"{SEARCH} {GEMM} --data data",
    "submit": f"{SEARCH} {GEMM} {FLEET}",
    "workload": "--ignored --out table.csv --type S --trans NN",
    "plan": "--arch sm_90 --no-rules",
    "explain": "--arch gfx942 --type float16 --block 16x16x16 --threads 64x1 --wave-size 64 --target gfx942",
    "devices": "",
    "status": LOCAL,
    "pause": "",
    "resume": "",
    "cancel": "",
    "export": f"--format logic --out out {LOCAL}",
    "retime": f"--wait {LOCAL}",
    "compare": f"--max-regression 3 --all-sizes {LOCAL}",
    "rerun": f"--device cpu {LOCAL}",
    "jobs": LOCAL,
    "winners": LOCAL,
    "measurements": LOCAL,
    "clblast tune": f"{SEARCH} --precision s,d --clblast-library libclblast.so",
    "clblast submit": f"{SEARCH} {FLEET} --precision all",
    "clblast merge": f"--job 1 --tuner-json results --layout legacy --out out {LOCAL}",
    "logic show": "",
    "logic merge": "--prefer base --out out",
    "logic retime": "--sizes 8x8x8 --farm --out out",
    "logic shrink": "--max-loss 3% --out out",
    "release create": f"--dry-run --max-loss 3% --allow-slower --out release.zip {LOCAL}",
    "release list": LOCAL,
    "release compare": LOCAL,
    "release download": f"--c --out source {LOCAL}",
    "release revoke": f"--reason wrong {LOCAL}",
    "serve": "--host 127.0.0.1 --data data",
    "migrate": "",
    "worker": "--device cpu --clblast-library libclblast.so",
    "token create": "--role worker --expires 90d --data data",
    "token revoke": "--id 1",
    "fleet list": "",
    "fleet release": "",
}

# Each function, with the number of arguments that the docs pass by position, `self` among them, and their keywords.
CALLS = {
    "Client": (0, ""),
    "Client.__enter__": (1, ""),
    "Client.submit": (3, ""),
    "Client.wait": (2, ""),
    "Client.measurements": (2, ""),
    "Client.export": (2, ""),
    "Library.load": (2, ""),
    "Library.gemm": (4, "alpha beta out type bias scale_a scale_b conjugate"),
    "Library.choice": (3, ""),
}
TORCH_CALLS = {
    "torch.record": (1, ""),
    "torch.Recording.save": (2, ""),
    "torch.accelerate": (2, "graphs"),
    "torch.Acceleration.report": (1, ""),
    "torch.Acceleration.undo": (1, ""),
    "torch.Acceleration.__enter__": (1, ""),
}


def status_with_help(command, options, monkeypatch):
    """The options are parsed, and then --help ends the command before it does anything."""
    monkeypatch.setattr(sys, "argv", ["kernelfarm", *command.split(), "--help", *options.split()])
    with pytest.raises(SystemExit) as ended:
        runpy.run_module("kernelfarm", run_name="__main__")
    return ended.value.code


def check_call(name, positional, keywords):
    parameters = inspect.signature(attrgetter(name)(kernelfarm))
    assert parameters.bind(*range(positional), **dict.fromkeys(keywords.split())).args == tuple(range(positional))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_takes_its_options(command, monkeypatch):
    assert status_with_help(command, f"{COMMANDS[command]} --json", monkeypatch) == 0


@pytest.mark.parametrize(("command", "options"), [("tune", "--unknown"), ("release unknown", "")])
def test_help_does_not_hide_a_missing_command_or_option(command, options, monkeypatch):
    assert status_with_help(command, options, monkeypatch) == 2


@pytest.mark.parametrize("name", CALLS)
def test_a_function_takes_its_arguments(name):
    check_call(name, *CALLS[name])


def test_options_and_filters_take_their_fields():
    assert kernelfarm.JobOptions(budget_seconds=600).budget_seconds == 600
    wanted = kernelfarm.MeasurementFilter(job=1, outcome="crash")
    assert (wanted.job, wanted.outcome) == (1, "crash")


def test_errors_and_warnings_keep_their_names():
    for error in kernelfarm.InputError, kernelfarm.FarmError, kernelfarm.DeviceError:
        assert issubclass(error, Exception)
    assert issubclass(kernelfarm.DeviceWarning, Warning)


@pytest.mark.filterwarnings("ignore::kernelfarm.DeviceWarning")
def test_the_names_for_pytorch(tmp_path, monkeypatch):
    if not importlib.util.find_spec("torch"):
        needs.missing("PyTorch is not installed")
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    for name, arguments in TORCH_CALLS.items():
        check_call(name, *arguments)
    with kernelfarm.torch.record() as workload:
        assert not workload.ignored

    import torch

    with kernelfarm.torch.accelerate(torch.nn.ReLU(), RELEASE) as done:
        assert (done.decisions, sum(done.calls.values())) == ([], 0)
    assert hasattr(torch.ops.kernelfarm, "linear")
