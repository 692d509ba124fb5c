from kernelfarm_kinds.clblast.database import Section
from kernelfarm_shared.architectures import ClblastDevice


def device(name="NVIDIA H100", vendor="NVIDIA", architecture="SM9.0", type="GPU"):
    return ClblastDevice(type=type, vendor=vendor, architecture=architecture, name=name)


def section(times, family="xaxpy", precision=32, **names):
    winner = min(times, key=times.get)
    described = {"family": family, "precision": precision, "winner": winner, "winner_time": times[winner]}
    return Section(device=device(**names), times=list(times.items()), **described)
