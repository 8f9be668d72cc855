"""The rule for spikes, on a made-up month. tests/alerts/test_spikes.py takes it through the stores and channels."""

import math
import random
from datetime import UTC, datetime

import pytest

from runguard.history.spend.spike_rule import DAY, HOUR, find_spike

MONDAY = int(datetime(2030, 1, 7, tzinfo=UTC).timestamp() // 60)


def made_up_month(usd_an_hour, first_minute=MONDAY, zone=0):
    """By the minute. Nights are a tenth of noon and weekends a third of weekdays, and it grows 3% a day."""
    dice, minutes = random.Random(1), []
    for age in range(31 * DAY):
        day, minute = divmod(first_minute + age - MONDAY + zone * HOUR, DAY)
        daylight = 0.1 + 0.9 * max(0, math.sin((minute / HOUR - 6) / 15 * math.pi))
        level = usd_an_hour / HOUR * daylight * (1 / 3 if day % 7 >= 5 else 1) * 1.03 ** (age / DAY)
        minutes.append(level * dice.uniform(0.3, 1.7))
    return minutes


class Past:
    def __init__(self, spend, first_minute=MONDAY, costliest_day=0):
        self.spend, self.first_minute = spend, first_minute
        self.costliest_day = lambda: costliest_day

    def minutes(self, first, last):
        first, last = first - self.first_minute, last - self.first_minute
        return [0] * (min(last + 1, 0) - min(first, 0)) + self.spend[max(first, 0) : max(last + 1, 0)]

    def spikes(self, ages):
        return [age for age in ages if find_spike(self, self.first_minute + age)]


@pytest.mark.parametrize(("began", "zone"), [(0, 0), (3 * DAY + 600, -8), (5 * DAY, 10)])
def test_a_month_of_nights_weekends_and_growth_is_silent(began, zone):
    month = made_up_month(80, MONDAY + began, zone)
    assert Past(month, MONDAY + began).spikes(range(0, len(month), 7)) == []


def test_a_tenfold_jump_is_seen_within_five_minutes_by_day_by_night_and_at_weekends():
    month = made_up_month(400)
    for day in (2, 9, 16, 19, 27, 30):
        for hour in (2, 10, 13, 16, 23):
            at = day * DAY + hour * HOUR + 17
            jumped = month[:at] + [usd * 10 for usd in month[at : at + 5]]
            assert Past(jumped).spikes(range(at, at + 5)), (day, hour)


def test_a_slow_rise_is_seen_by_its_hour():
    spend = [0.1] * (16 * DAY) + [0.5] * HOUR
    assert find_spike(Past(spend), MONDAY + len(spend) - 1) == pytest.approx((HOUR, 30, 6))


def test_small_change_is_never_a_spike():
    assert Past([0.001] * (3 * DAY) + [0.3] * DAY).spikes(range(3 * DAY, 4 * DAY, 5)) == []


def test_a_daily_batch_is_usual_but_not_at_another_time_or_size():
    dice, spend = random.Random(1), [0.01] * (22 * DAY)
    for day in range(21):
        at = day * DAY + 3 * HOUR + dice.randrange(45)
        spend[at : at + 3] = [dice.uniform(70, 130)] * 3
    assert Past(spend).spikes(range(DAY, 21 * DAY, 3)) == []
    for hour, usd, is_spike in ((3, 100, False), (3, 1000, True), (14, 100, True)):
        today = spend[: 21 * DAY + hour * HOUR] + [usd] * 3
        assert bool(Past(today).spikes([len(today) - 1])) == is_spike


def test_one_spike_does_not_make_the_next_one_usual():
    spend = [0.1] * (18 * DAY)
    spend[16 * DAY] = spend[17 * DAY] = 50
    assert Past(spend).spikes([16 * DAY, 17 * DAY]) == [16 * DAY, 17 * DAY]


def test_a_new_app_has_a_higher_floor_and_an_upgraded_one_has_its_days():
    assert find_spike(Past([101] * 3), MONDAY + 2) == (HOUR, 303, None)
    assert find_spike(Past([33] * 3), MONDAY + 2) is None
    assert find_spike(Past([101] * 3, costliest_day=2000), MONDAY + 2) is None
