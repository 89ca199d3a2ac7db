import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.match.generated import products
from benchmarks.match.sets import SETS, Tables, f1, without_a_fifth
from makeway.learn import letters
from makeway.learn.letters import Spellings, plain
from makeway.learn.matching import match


def no_pause():
    pass


def score_of(tables):
    sides = [[" ".join(r[name] for name in tables.on) for r in side] for side in tables[:2]]
    texts, master = (list(dict.fromkeys(side)) for side in sides)
    entities = dict(zip(sides[1], (record["entity"] for record in tables.master), strict=True))
    found = dict(zip(texts, zip(*match(texts, master, None, no_pause), strict=True), strict=True))
    chosen = (found[text] for text in sides[0])
    return f1(tables, [entities[master[at]] if sure >= 0.5 else None for at, sure in chosen])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Sony PS-LX350H (Black)", "sony pslx 350 h black"),
        ("  Müller & Söhne,\nGmbH", "muller sohne gmbh"),
        ("हिन्दी", "हिन्दी"),
        ("?!", ""),
    ],
)
def test_plain(text, expected):
    assert plain(text) == expected


def test_cosines_are_scikit_learns():
    ours, theirs = ([plain(row["name"]) for row in side] for side in products(600))
    grams = TfidfVectorizer(analyzer="char", ngram_range=(2, 4), binary=True)
    both = grams.fit_transform([f" {text} " for text in ours + theirs])
    expected = (both[:600] @ both[600:].T).toarray()
    spellings = Spellings(ours, theirs, no_pause)
    shortlist = spellings.shortlist(5)
    found = np.take_along_axis(expected, shortlist, axis=1)
    assert spellings.cosines(shortlist) == pytest.approx(found, abs=0.03)
    assert np.mean(found.max(axis=1) == expected.max(axis=1)) > 0.99


def test_common_ngrams_are_not_looked_up(monkeypatch):
    monkeypatch.setattr(letters, "_MOST_POSTINGS", 8)
    master = [f"the company {number}" for number in range(1000, 1400)]
    (shortlist,) = Spellings(["the company 1234"], master, no_pause).shortlist(400)
    assert 234 in shortlist and np.sum(shortlist >= 0) < 30


@pytest.mark.parametrize(("name", "least"), [("FEBRL, name and birth", 0.96), ("RLdata", 0.95)])
def test_public_sets(name, least):
    assert score_of(without_a_fifth(SETS[name]())) > least


def test_many_rows_may_share_one_match():
    rng, (_, master) = random.Random(0), products(50)

    def mistyped(text):
        at = rng.randrange(len(text))
        return text[:at] + text[at + 1 :]

    rows = [row | {"name": mistyped(row["name"])} for row in master * 20]
    assert score_of(Tables(rows, master, ["name"])) > 0.95


def test_rows_that_are_all_absent_get_no_match():
    rows, master, on = SETS["FEBRL, name and address"]()
    absent = {record["entity"] for record in master[2000:]}
    texts = [" ".join(r[name] for name in on) for r in rows if r["entity"] in absent][:1000]
    entries = [" ".join(r[name] for name in on) for r in master[:2000]]
    assert np.mean(match(texts, entries, None, no_pause).confidences >= 0.5) < 0.02


@pytest.mark.parametrize("texts", [["a"], ["?!", "..."], ["東京都", "x" * 5000, "\ud800 1"]])
@pytest.mark.parametrize("master", [["-"], ["a b"], ["東京", "大阪", "1"]])
def test_odd_lists_give_valid_results(texts, master):
    indexes, confidences = match(texts, master, None, no_pause)
    assert all(-1 <= index < len(master) for index in indexes)
    assert all(0 <= each <= 1 for each in confidences) and not confidences[indexes < 0].any()


def test_meaning_finds_what_spelling_cannot():
    vectors = np.eye(3)[[0]], np.eye(3)
    texts, master = ["xyz"], ["soda", "bread", "milk"]
    assert match(texts, master, None, no_pause).indexes[0] == -1
    assert match(texts, master, vectors, no_pause).indexes[0] == 0
