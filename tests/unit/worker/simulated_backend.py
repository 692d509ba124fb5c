"""A back end on which each run takes a given time, and each train a given time more."""

from types import SimpleNamespace

from kernelfarm_worker.timing.sensors import Sensors
from kernelfarm_worker.timing.stopwatch import Runnable, Stopwatch


class Device:
    listing = SimpleNamespace(compute_units=1)

    def __init__(self, times_ns, start_ns=0, evict=None):
        self.times_ns, self.start_ns = times_ns, start_ns
        # The run of every train so far, and its count of products.
        self.trains, self.lengths = [], []
        self.now_ns = 0
        self.stopwatch = Stopwatch(
            self,
            operations=None,
            deadline_seconds=1,
            sensors=Sensors(None),
            evict=evict,
            cold=False,
            pipelined=True,
            clock_ns=lambda: self.now_ns,
        )
        for number in times_ns:
            self.stopwatch.add(number, self.run(number))

    def run(self, number):
        return Runnable(lambda place: [number])

    def train(self, queue_product, products):
        return [number for place in range(products) for number in queue_product(place)]

    def queue_lap(self, trains, before_each):
        self.trains += [each[0] for each in trains]
        self.lengths += map(len, trains)
        times = [self.start_ns + sum(self.times_ns[number] for number in each) for each in trains]
        self.now_ns += sum(times)
        return lambda: times
