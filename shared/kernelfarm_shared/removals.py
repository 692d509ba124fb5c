"""What deleting a job, retiring a device or pruning removes. Each is a preview until `done` is true."""

from datetime import datetime

from kernelfarm_shared.canonical import Value
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.views import DeviceView


class HoldingRelease(Value):
    project: str
    number: int
    # The next release of its project is checked against it.
    is_latest: bool


class JobDeletion(Value):
    done: bool
    job: int
    name: str
    winners: int
    measurements: int
    # Of those, the originals that other jobs reused, and the rest that are kept out of sight as evidence of trust.
    reused_by_others: int
    kept_as_evidence: int
    # Of the data files that no other job needs.
    data_bytes: int
    # Those that hold winners of the job. They stay as they are.
    releases: list[HoldingRelease]

    @property
    def lines(self) -> list[str]:
        contents = [counted(self.winners, "winner"), counted(self.measurements, "measurement")]
        if self.data_bytes:
            contents.append(f"{counted(self.data_bytes, 'byte')} of data")
        lines = [f"{'Deleted' if self.done else 'Would delete'} job {self.job} ({self.name}): {', '.join(contents)}"]
        if self.reused_by_others:
            lines.append(f"Kept for the jobs that reused them: {counted(self.reused_by_others, 'measurement')}")
        if self.kept_as_evidence:
            lines.append(f"Kept, without samples, to judge trust by: {counted(self.kept_as_evidence, 'measurement')}")
        for each in self.releases:
            line = f"Release {each.number} of the project {each.project} holds winners of it, and stays as it is"
            lines.append(f"{line}. The next release needs other jobs for those sizes" if each.is_latest else line)
        return lines


class Retirement(Value):
    done: bool
    device: DeviceView
    # They all stay, and are trusted as they were.
    measurements: int
    # Unfinished jobs that run in an environment which no other device has.
    stranded_jobs: list[int]

    @property
    def lines(self) -> list[str]:
        device = self.device
        named = f"device {device.id} ({device.details.device_model} on {device.host}, slot {device.slot})"
        kept = f"What it measured stays: {counted(self.measurements, 'measurement')}"
        stranded = (f"Job {each} has no other such device. Cancel it, or it waits" for each in self.stranded_jobs)
        return [f"{'Retired' if self.done else 'Would retire'} {named}", kept, *stranded]


class Pruning(Value):
    done: bool
    # Only jobs that ended before this, and data that was uploaded before it, are touched.
    before: datetime
    jobs: int
    # Those that lose their raw samples. Their times, intervals and outcomes stay.
    measurements: int
    sample_bytes: int
    # Uploads that no job needs.
    data_files: int
    data_bytes: int
    # Measurements of deleted jobs that nothing rests on any longer.
    leftovers: int

    @property
    def lines(self) -> list[str]:
        return [
            f"{'Pruned' if self.done else 'Would prune'}, from before {self.before:%Y-%m-%d %H:%M} UTC:",
            f"  the raw samples of {counted(self.measurements, 'measurement')} in {counted(self.jobs, 'job')}: "
            f"{counted(self.sample_bytes, 'byte')}",
            f"  {counted(self.data_files, 'data file')} that no job needs: {counted(self.data_bytes, 'byte')}",
            f"  {counted(self.leftovers, 'measurement')} left over from deleted jobs",
        ]
