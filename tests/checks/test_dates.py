"""`date` reads one day from any spelling, or says why it cannot."""

import datetime
import random
from contextlib import suppress

import pytest

from evalsheet.checks.dates import day_of
from evalsheet.checks.registry import Ungradable

SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%dT10:30:00Z", "%Y-%m-%d 00:00:00", "%d-%b-%Y"),
    *("%d %B %Y", "%A, %B %d, %Y", "%b. %d %Y at 10:30", "%Y年%m月%d日", "%Y‑%m‑%d", "%d%b%Y"),
]
SENTENCES = ["{}", "**{}**", "Order 12 ships on {}.", '{{"due":\n"{}"}}', "是{}。", "It may be {}"]


def test_every_spelling_of_a_day_is_that_day():
    rng = random.Random(1)
    for _ in range(1500):
        day = datetime.date(1950, 1, 1) + datetime.timedelta(rng.randrange(40_000))
        assert day_of(rng.choice(SENTENCES).format(day.strftime(rng.choice(SPELLINGS)))) == day
        numeric = day.strftime(rng.choice(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]))
        if day.day > 12 or day.day == day.month:
            assert day_of(numeric) == day
        else:
            with pytest.raises(Ungradable, match="ambiguous"):
                day_of(numeric)


@pytest.mark.parametrize(
    "reply",
    [
        *("the twenty first of March, 2024", "March the 21st, 2024", "21. März 2024", "٢٠٢٤/٣/٢١"),
        *("<due>2024-03-21</due>", "due -> 2024-03-21", "> 21 March 2024", "am 21. März 2024"),
        *("21 de marzo de 2024", "2024년 3월 21일", "21 March 2024. Yes, March 21 (2024-03-21)."),
    ],
)
def test_words_and_other_languages(reply):
    assert day_of(reply) == datetime.date(2024, 3, 21)


@pytest.mark.parametrize(
    "reply",
    [
        *("March 5", "March 2024", "5/3/24", "5-Mar-24", "2023-02-29", "tomorrow", "12024-03-05"),
        *("3-5 March 2024", "March 3-5, 2024", "4 or 5 March 2024", "March 4 or March 5, 2024"),
        *("not on March 5, 2024", "before 2024-03-05", "5 March 2024 or later", "2024-03-055"),
        *("vor dem 5. März 2024", "après le 5 mars 2024", "2024年3月5日之前", "2024年3月5日至7日"),
        *("2024-03-05 to 03-07", "2024-03-05/07", "< 2024-03-05", "du 3 au 5 mars 2024"),
        *("2024-03-05, then 2025-03-05", "2024-03-05, or is it 6/3/24"),
    ],
)
def test_what_is_not_one_day_is_not_read(reply):
    with pytest.raises(Ungradable):
        day_of(reply)


def test_no_text_crashes_the_reader():
    rng = random.Random(2)
    pieces = [*"0139٥²-/., ", "2024", "0000", "may", "first", "年", "月", "\\u"]
    for _ in range(3000):
        with suppress(Ungradable):
            assert day_of("".join(rng.choices(pieces, k=rng.randint(1, 9)))).year
