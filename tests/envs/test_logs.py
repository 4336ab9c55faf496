from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from outings import outings

from tidyrl.core.errors import UserError
from tidyrl.envs.logs.config import ColumnsConfig, LogsConfig
from tidyrl.envs.task import open_task
from tidyrl.envs.traits import EnvTraits

COLUMNS = ColumnsConfig(("size", "sky"), ("gear",), "pay", "trip", "day")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(table, habits=None, settings=None, **columns):
    """From a DataFrame, or from a file's text or bytes."""
    text = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
    Path("logs.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    config = LogsConfig(logs="logs.csv", columns=replace(COLUMNS, **columns), **settings or {})
    return open_task(config, traits=habits).logs()


def assert_same(logs, other):
    assert logs.spec == other.spec
    for name in ("observation", "action", "reward", "starts", "lengths", "terminated", "splits"):
        np.testing.assert_equal(getattr(logs, name), getattr(other, name))


def test_a_table_becomes_episodes_numbers_and_categories():
    table = outings(20)
    logs = read(table)
    assert logs.observation["obs"][:, 0].tolist() == table["size"].astype("float32").tolist()
    assert logs.observation["categories"][:, 0].tolist() == (table.sky == "sun").tolist()
    gear = np.array(logs.spec.columns.action[0].values)[logs.action.discrete[:, 0]]
    assert gear.tolist() == table.gear.tolist()
    assert logs.returns(np.arange(20)) == pytest.approx(table.groupby("trip", sort=False).pay.sum())
    assert logs.terminated.all()
    assert sorted(np.concatenate([*logs.splits.values()])) == list(range(20))


def test_an_episode_keeps_its_split_when_others_come_and_go():
    def splits(table):
        logs = read(table)
        return {logs.ids[n]: split for split, numbers in logs.splits.items() for n in numbers}

    table = outings(2000)
    whole = splits(table)
    assert splits(table[2000:6000]).items() <= whole.items()
    numbered = table[:400].assign(trip=np.repeat(range(100), 4))
    assert splits(numbered) == splits(numbered.astype({"trip": float}))
    shares = pd.Series(whole).value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.65, "validation": 0.1, "test": 0.25}, abs=0.03)
    for first in range(0, 120, 12):
        assert sorted(splits(table[first : first + 12]).values()) == ["test", "train", "validation"]


SAVED_AS = {
    "semicolons and decimal commas": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "tabs": lambda t: t.to_csv(index=False, sep="\t"),
    "a BOM and CRLF": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "a title": lambda t: "Trips, in full\n\n" + t.to_csv(index=False),
    "a title in cells": lambda t: "pay;;;;;\n;;;;;\n" + t.to_csv(index=False, sep=";"),
    "blank rows": lambda t: t.to_csv(index=False).replace("\nt3,0", "\n\n,,,,,\n  \nt3,0") + "\n\n",
    "capitals and spaces": lambda t: (
        t.rename(columns=str.upper).to_csv(index=False).replace(",", ", ")
    ),
    "quotes": lambda t: t.assign(note="a,\nb").to_csv(index=False, quoting=1),
    "exponents": lambda t: t.to_csv(index=False, float_format="%.17e"),
    "episodes side by side": lambda t: t.sort_values("day", kind="stable").to_csv(index=False),
    "dates": lambda t: t.assign(day=pd.to_datetime(t.day, unit="D")).to_csv(index=False),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_logs(save):
    assert_same(read(save(outings(20))), read(outings(20)))


def test_so_does_parquet():
    table = outings(20)
    table.astype({"sky": "category"}).assign(day=pd.to_datetime(table.day, unit="D")).to_parquet(
        "logs.parquet"
    )
    assert_same(open_task(LogsConfig(logs="logs.parquet", columns=COLUMNS)).logs(), read(table))


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("size", "", "an empty cell at row 9, column 'size'"),
        ("sky", " ", "an empty cell at row 9, column 'sky'"),
        ("size", "n/a", "'n/a' at row 9, column 'size'"),
        ("size", "1,000.5", "'1,000.5' at row 9, column 'size'"),
        ("pay", "inf", "'inf' at row 9, column 'pay'"),
        ("day", "-1", "out of order: the time at row 9, column 'day'"),
    ],
)
def test_a_bad_cell_is_named_by_its_row_in_the_file(column, cell, message):
    table = outings(20).astype(str)
    table.loc[5, column] = cell
    with pytest.raises(UserError, match=message):
        read("A title\n" + table.to_csv(index=False).replace("\nt1,0", "\n\nt1,0"))


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        (lambda t: t.drop(index=5), {}, "a gap before row 7, column 'day', of 2 usual steps"),
        (lambda t: t.iloc[np.r_[1:80, 0]], {"time": None}, "earlier episode at row 81"),
        (lambda t: t.assign(end=t.day == 1), {"terminated": "end"}, "ends an episode at row 3"),
        (lambda t: t.assign(end=t.day), {"terminated": "end"}, "2 at row 4, column 'end'"),
        (lambda t: t.assign(day="01/02/2026"), {}, "whose day and month are clear"),
        (lambda t: t.assign(pay="much"), {}, "'much' at row 2, column 'pay'"),
        (lambda t: t.rename(columns={"size": "sizes"}), {}, "no column 'size'. Did you mean"),
        (lambda t: t.assign(Sky=1).rename(columns={"sky": "SKY"}), {}, "2 columns that are called"),
        (lambda t: t.assign(sky=["sun", "Sun"] * 40), {}, "both 'sun' and 'Sun' in column 'sky'"),
        (lambda t: t.head(8), {}, "too few episodes, 2"),
        (lambda t: t.head(0), {}, "has no rows|cannot be read"),
        (lambda t: t, {"observation": ("size", "pay")}, "names 'pay' twice"),
        (lambda t: t.assign(sky="né").to_csv().encode("latin-1"), {}, "not UTF-8"),
        (lambda t: t.assign(size="1,000", pay=1).to_csv(sep=";"), {}, "comma may mean either"),
        (lambda t: t.assign(size="1,5").to_csv(sep=";"), {}, "has both 1,5 at row 2"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(change, columns, message):
    with pytest.raises(UserError, match=message):
        read(change(outings(20)), **columns)


def test_actions_are_choices_or_amounts_by_their_values():
    table = outings(20).assign(few=[0, 5, 10, 5] * 20, run=[-1, 0, 1, 1] * 20, many=range(80))
    named = {"observation": ("sky",), "action": ("few", "many", "run", "size")}
    action = read(table, **named).spec.action
    assert (action.branches, action.start, action.whole) == ((3, 3), (0, -1), (True, False))
    assert (action.low[0], action.high[0]) == (0, 79)
    assert read(table, **named, amounts=("few",), categories=("many",)).spec.action.branches == (
        80,
        3,
    )


def test_a_series_is_split_by_time_and_no_step_leads_into_the_next_split():
    table = outings(51).assign(day=range(204))
    logs = read(table, settings={"horizon": 10}, episode=None)
    assert logs.starts.tolist() == list(range(4, 204, 10))
    assert np.concatenate([*logs.splits.values()]).tolist() == list(range(20))
    assert np.flatnonzero(~logs.has_next).tolist() == [12, 14, 19]
    assert not logs.terminated.any()


def test_a_split_by_time_holds_out_the_latest_episodes_wherever_they_stand():
    table = outings(20)
    table["day"] += np.repeat(np.arange(20, 0, -1), 4) * 10
    logs = read(table, settings={"split": "time"})
    assert sorted(logs.reward[logs.rows_of(logs.splits["test"])]) == sorted(table.pay[:20])


def test_weights_read_a_new_table_as_they_read_their_own():
    table = outings(20)
    habits = EnvTraits(logged_spec=read(table).spec)
    assert read(table.assign(sky="sun"), habits).observation["categories"].all()
    with pytest.raises(UserError, match="'hail' at row 2, column 'sky', which the weights"):
        read(table.assign(sky="hail"), habits)
