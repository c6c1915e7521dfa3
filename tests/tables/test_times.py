"""Dates in any regular spelling, on their own clock."""

import math
from dataclasses import asdict
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import demur
from demur.deploy.modelfile.stand_ins import UsualDateColumn
from demur.estimators.adaptive.history import StoredCells
from demur.tables.batch import Batch
from demur.tables.columns.dates import parse_date
from demur.tables.columns.schema import Schema

MOMENTS = pd.Timestamp("2022-01-01") + pd.to_timedelta(
    np.random.default_rng(0).integers(0, 10**6, 200), "min"
)
DAY = pd.Timedelta(days=1)


def days(moments):
    return np.asarray((moments - pd.Timestamp(0, tz=moments.tz and "UTC")) / DAY)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y%m%d:%H%M",
        "%Y%m%dT%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d_%H%M%S",
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
        "%Y-%m-%d_%H-%M-%S",
        "%Y:%m:%d %H:%M:%S",
        "%Y-%m-%d-%H.%M.%S.%f",
        "%Y/%m/%d %H:%M:%S+00",
        "%Y-%m-%d %H:%M:%S EST",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S UTC %Y",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)",
        "[%d/%b/%Y:%H:%M:%S +0000]",
        "%d%b%Y:%H:%M:%S",
        "%d%b%y:%H:%M",
        "%d-%b-%y %I.%M.%S.%f %p",
        "%A, %B %d, %Y at %I:%M %p",
        "%a %d/%m/%Y %H:%M",
        "%d.%m.%Y %H.%M",
        "%d/%m/%Y %Hh%M",
        "%Y年%m月%d日 %H時%M分",
        "%Y年%m月%d日(水) %H:%M",
        "%Y년 %m월 %d일 %H시 %M분",
    ],
)
def test_a_regular_timestamp_is_read_exactly(spelling):
    table = pa.table({"time": [moment.to_pydatetime().strftime(spelling) for moment in MOMENTS]})
    schema = Schema.infer(table)
    assert schema.columns[0].kind == "date"
    assert_allclose(schema.encode(table).matrix[:, 0], days(MOMENTS), rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("10/Oct/2000:13:55:36 -0700", "2000-10-10 20:55:36"),
        ("2024年3月5日 下午3:04", "2024-03-05 15:04"),
        ("2024. 3. 5. 오전 12:04", "2024-03-05 00:04"),
        ("2024年3月", "2024-03-01"),
        ("5. März 2024", "2024-03-05"),
        ("1er août 2024", "2024-08-01"),
        ("5 de enero de 2024", "2024-01-05"),
        ("mar 10 ene 2023", "2023-01-10"),
        ("mar. 10 janv. 2023", "2023-01-10"),
        ("mar 7 mar 2023", "2023-03-07"),
        ("Mar 7 2023 10:00 GMT", "2023-03-07 10:00"),
        ("Do. 26 Jan. 2023", "2023-01-26"),
        ("giovedì 26 gennaio 2023", "2023-01-26"),
        ("quinta-feira, 26 de janeiro de 2023", "2023-01-26"),
        ("2023-01-26 20:15:07.123456789 +0000 UTC", "2023-01-26 20:15:07.123456"),
        ("2023-01-26 20:15:07 +0100 CET", "2023-01-26 19:15:07"),
        ("2023-01-26 20:15:07 Europe/Berlin", "2023-01-26 20:15:07"),
        ("20:15:07 26/01/2023", "2023-01-26 20:15:07"),
        ("08:15 PM Jan 26, 2023", "2023-01-26 20:15"),
        ("26. 01. 2023", "2023-01-26"),
        ("2023-026T20:15:07", "2023-01-26 20:15:07"),
        ("2023M02", "2023-02-01"),
        ("令和5年1月26日", "2023-01-26"),
        ("05OCT2024", "2024-10-05"),
        ("SAT 05 OCT 2024 10:00", "2024-10-05 10:00"),
        ("2024-W05-3", "2024-01-31"),
        ("Feb 29 15:04:05", "1972-02-29 15:04:05"),
    ],
)
def test_other_languages_zones_and_logs(text, meant):
    assert parse_date(text).day_first == pytest.approx(
        (pd.Timestamp(meant) - pd.Timestamp(0)) / DAY, abs=1e-7
    )


@pytest.mark.parametrize(
    "text", ["20241341", "12 Main St", "May 5", "1.2.3", "10.0.0.12", "555-12-1234", "A20240101", "2023-026"]
)
def test_codes_are_not_dates(text):
    assert parse_date(text) is None


def test_whole_numbers_are_dates_only_if_all_can_be_and_they_name_nothing():
    stamps = MOMENTS.strftime("%Y%m%d").astype(int)
    lots = MOMENTS[np.arange(200) // 4].strftime("%Y%m%d-01")
    table = pd.DataFrame({"sold": stamps, "amount": np.r_[stamps[1:], 20221399], "lot": lots})
    schema = Schema.infer(table)
    assert [(c.kind, c.role) for c in schema.columns] == [("date", ""), ("number", ""), ("category", "")]
    assert_array_equal(
        schema.encode(table.assign(sold=MOMENTS.floor("D"))).matrix, schema.encode(table).matrix
    )
    assert_array_equal(
        schema.encode(StoredCells.of(schema, table).frame()).matrix, schema.encode(table).matrix
    )


def daily_wave(schema, table):
    encoded = schema.encode(table)
    assert not encoded.faults.any()
    return encoded.matrix[:, schema.names.index("at (day sin)")]


def wave_of(moments):
    return np.sin(2 * np.pi * (moments.hour * 60 + moments.minute) / 1440)


def as_text(moments):
    return pa.table({"at": [moment.isoformat() for moment in moments]})


def as_typed(moments):
    return pd.DataFrame({"at": moments})


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Adelaide"])
@pytest.mark.parametrize("given", [as_typed, as_text, lambda at: pl.from_pandas(as_typed(at))])
def test_cycles_follow_the_local_clock_however_the_instant_comes(zone, given):
    local = MOMENTS.tz_localize("UTC").tz_convert(zone)
    schema, later = Schema.infer(given(local)), local + 200 * DAY
    for table in as_typed(later), as_text(later), as_text(later.tz_convert("UTC")):
        assert_allclose(daily_wave(schema, table), wave_of(later), atol=1e-6)


def test_rows_from_several_zones_keep_their_own_clocks():
    local = [m.tz_localize(["Etc/GMT-9", "Etc/GMT+5"][i % 2]) for i, m in enumerate(MOMENTS)]
    schema = Schema.infer(as_text(local))
    assert_allclose(daily_wave(schema, as_text(local)), wave_of(MOMENTS), atol=1e-6)
    kept = StoredCells.of(schema, as_typed(MOMENTS.tz_localize("Etc/GMT-9"))).frame()
    assert_allclose(daily_wave(schema, kept), wave_of(MOMENTS), atol=1e-6)


def test_a_winters_offset_gives_way_to_summer_time_but_not_to_utc():
    schema, summer = Schema.infer(as_text(MOMENTS.tz_localize("Etc/GMT-1"))), MOMENTS.tz_localize("Etc/GMT-2")
    assert_allclose(daily_wave(schema, as_text(summer)), wave_of(summer), atol=1e-6)
    winter = MOMENTS.tz_localize("Etc/GMT-1")
    assert_allclose(daily_wave(schema, as_text(winter.tz_convert("UTC"))), wave_of(winter), atol=1e-6)


def test_read_table_keeps_the_local_hour(tmp_path):
    local = MOMENTS.tz_localize("UTC").tz_convert("Europe/Berlin")
    as_typed(local).assign(y=1).to_csv(tmp_path / "t.csv", index=False)
    assert demur.read_table(tmp_path / "t.csv").to_pandas()["at"].dt.hour.tolist() == local.hour.tolist()


def test_a_column_of_the_first_edition_keeps_to_utc_and_the_usual_spellings():
    local = MOMENTS.tz_localize("UTC").tz_convert("Europe/Berlin")
    schema = Schema.infer(as_typed(local))
    schema = schema.with_columns(
        {0: UsualDateColumn(**asdict(schema.columns[0]) | {"zone": "", "form": None})}
    )
    assert_allclose(daily_wave(schema, as_typed(local)), wave_of(MOMENTS), atol=1e-6)
    assert "not a date" in schema.encode(pa.table({"at": ["20220305T101500Z"]})).problems[0]


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%b %d %Y %H:%M", "%Y%m%d%H%M"])
@pytest.mark.parametrize("column", [list, np.array, pd.Series, pl.Series])
def test_text_orders_rows_by_time(spelling, column):
    batch = Batch.labelled(np.zeros((200, 1)), np.arange(200), order=column(list(MOMENTS.strftime(spelling))))
    assert_array_equal(np.argsort(batch.time), np.argsort(MOMENTS))


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        (["01/02/2024", "03/04/2024"], "day or the month first. Parse"),
        (["early", "late"], "numbers or dates"),
        (["2024-01-01", None], "row 2 is empty"),
        ([datetime(2024, 1, 1), None], "no gaps"),
        ([1.0, math.nan], "no gaps"),
        (["Dec 31 23:59:00", "Jan  1 00:01:00"], "has no year"),
    ],
)
def test_an_order_that_is_in_doubt_is_refused(order, cause):
    with pytest.raises(ValueError, match=cause):
        Batch.labelled(np.zeros((2, 1)), [1, 2], order=order)
