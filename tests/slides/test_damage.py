from collections import Counter

from gpuroi.slides.readers import timeouts
from tests.slides.damage import trials


def test_no_damaged_slide_gives_another_number_silently(tmp_path, monkeypatch):
    monkeypatch.setattr(timeouts, "_RETRY_PAUSE_S", 0)
    outcomes = list(trials(tmp_path, seed=0, each=20))
    counts = Counter(outcome for outcome, _ in outcomes)
    print(dict(counts))
    assert [accident for outcome, accident in outcomes if outcome in ("wrong", "restated")] == []
    assert counts.total() >= 300 and counts["failed"] > 200 and counts["decoded"] < 40
