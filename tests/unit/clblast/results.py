import json

from kernelfarm.header_files import read_headers
from kernelfarm_kinds.clblast.sections import Section
from kernelfarm_shared.architectures import ClblastDevice


def device(name="NVIDIA H100", vendor="NVIDIA", architecture="SM9.0", type="GPU"):
    return ClblastDevice(type=type, vendor=vendor, architecture=architecture, name=name)


def section(times, family="xaxpy", precision=32, **names):
    winner = min(times, key=times.get)
    described = {"family": family, "precision": precision, "winner": winner, "origin": str(winner)}
    return Section(device=device(**names), times=list(times.items()), **described)


def read_database(folder):
    return read_headers(folder).database


def tuner_json(times, n=4194304, **changes):
    """What the stock Xaxpy tuner writes."""
    results = [
        {"kernel": "XaxpyFastest", "time": time, "parameters": {"PRECISION": 32, "VW": vw, "WGS": wgs, "WPT": wpt}}
        for (vw, wgs, wpt), time in times.items()
    ]
    names = {f"clblast_device_{name}": value for name, value in device()}
    facts = {"kernel_family": "xaxpy", "precision": "32", "arg_n": str(n), "arg_alpha": "2.00", "device": "NVIDIA H100"}
    return facts | names | {"results": results} | changes


def tuner_file(path, times, **changes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(tuner_json(times, **changes), indent=1))
    return path
