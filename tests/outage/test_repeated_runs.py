"""A task that keeps failing is refused while Redis is away too."""

from tests.repeats.runs import first_refused, migration


def test_runs_are_counted_in_the_fallback(site):
    app, _ = site.new_app(spiral={"max_repeated_runs": 2})
    with site.without(site.redis):
        assert first_refused(app, (migration() for _ in range(5))) == 4
