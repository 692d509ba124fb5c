from kernelfarm_worker.host.occupancy import Occupancy

OURS = 15


class Card:
    def __init__(self, processes, load):
        self.now = 0.0
        self.processes = lambda: processes
        self.load_percent = lambda: load(self.now)
        self.occupancy = Occupancy(self, lambda: OURS, clock=lambda: self.now, sleep=self.sleep)

    def sleep(self, seconds):
        self.now += seconds


def test_another_process_at_work_makes_the_card_busy_until_it_rests():
    card = Card(OURS + 1, lambda now: 95 if now < 3600 else 0)
    for card.now in (0, 600, 3000):
        assert "95%" in card.occupancy.other_user()
    card.now = 3600
    assert card.occupancy.other_user() is None


def test_an_idle_context_and_our_own_processes_cost_no_wait():
    for card in Card(OURS + 1, lambda now: 0), Card(OURS, lambda now: 100), Card(None, lambda now: None):
        assert (card.occupancy.other_user(), card.now) == (None, 0)


def test_the_afterglow_of_our_own_kernels_is_no_other_user():
    assert Card(OURS + 1, lambda now: 100 if now < 1 else 0).occupancy.other_user() is None


def test_a_load_with_no_process_is_believed_for_a_while_only():
    card = Card(0, lambda now: 100)
    assert card.occupancy.other_user()
    card.now = 60
    assert card.occupancy.other_user() is None
