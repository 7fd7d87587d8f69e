import random

import pytest

from orchestrator.store.tree import Entry, Kind
from orchestrator.workspace.index import Index
from orchestrator.workspace.watchlist import Watchlist

FILE = Entry(Kind.FILE, "0" * 64, 1)


def link(target):
    return Entry(Kind.SYMLINK, target)


@pytest.mark.parametrize(
    ("changed", "steps"),
    [
        ("src/a.c", {1}),
        ("build/a.c", set()),
        ("src/data/deep/x", {2}),
        ("src/database", set()),
        ("src/listed/x", {5}),
        ("src/listed/deep/x", set()),
        ("build/any/where/stdio.h", {3, 4}),
    ],
)
def test_a_change_reaches_those_who_watch_its_path_a_folder_above_or_its_name(changed, steps):
    watchlist = Watchlist(Index())
    watchlist.add(1, ["src/a.c"])
    watchlist.add(2, ["src/data/"])
    watchlist.add(3, ["stdio.h"])
    watchlist.add(4, ["stdio.h"])
    watchlist.add(5, ["src/listed/."])
    assert watchlist.watchers([changed]) == steps


def test_each_change_is_news_once():
    index = Index()
    index.put("src/old", FILE, 0, "")
    watchlist = Watchlist(index)
    index.put("src/new", FILE, 0, "")
    index.drop("src/old")
    assert (sorted(watchlist.news()), watchlist.news()) == (["src/new", "src/old"], [])


@pytest.mark.parametrize(
    ("path", "entry", "reroutes"),
    [
        ("src/include", link("v1"), False),
        ("src/include", link("v2"), True),
        ("src/include", FILE, True),
        ("src/include", None, True),
        ("src/other", link("v1"), True),
        ("build/libnew.so", link("libnew.so.1"), False),
        ("build/libold.so", link("libold.so.2"), True),
    ],
)
def test_a_symlink_that_leads_elsewhere_may_concern_any_step(path, entry, reroutes):
    index = Index()
    index.put("src/include", link("v1"), 0, "")
    index.put("build/libold.so", link("libold.so.1"), 0, "")
    watchlist = Watchlist(index)
    index.put(path, entry, 0, "") if entry else index.drop(path)
    assert (watchlist.news() is None) == reroutes


def test_a_change_reaches_exactly_the_steps_that_watch_it_once():
    chance, watchlist, watching = random.Random(0), Watchlist(Index()), {}
    subjects = ["src/a/x.h", "x.h", "src/a/.", "src/a/", "src/", "y.h", "src/b/y.h", "src/.", "build/"]
    concerned = {"src/a/x.h": set(subjects[:5]), "src/b/y.h": {"src/", "y.h", "src/b/y.h"}}
    for _ in range(20):
        for step in (0, 1023, 1024, *chance.sample(range(5000), 200)):
            watchlist.add(step, chosen := chance.sample(subjects, 2))
            watching.setdefault(step, set()).update(chosen)
        path = chance.choice(list(concerned))
        assert watchlist.watchers([path]) == {step for step in watching if watching[step] & concerned[path]}
        assert not watchlist.watchers([path])
        watching = {step: each - concerned[path] for step, each in watching.items()}
