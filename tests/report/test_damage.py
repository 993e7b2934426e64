"""A work directory's files as an editor or a spreadsheet leaves them."""

import re

import pytest

from fedjax_cvd import UserError, load_results, write_report
from tests.report.workdirs import seeds, write


@pytest.mark.parametrize(
    "name, pattern, replacement, fault",
    [
        ("baselines.csv", r"(?m),[^,\n]*$", "", "its columns are not"),
        ("baselines.csv", "site,split", "split,site", "its columns are not"),
        ("baselines.csv", r"(\d)\n", r"\1,1\n", "too many cells"),
        ("baselines.csv", r"0\.2\n", "20%\n", "20%"),
        ("runs.csv", "status", "state", "no column 'status'"),
        ("runs.csv", "false", "FALSE", "row 2 has 'FALSE' as its kept"),
        ("runs.csv", r"(?s)\n.*", "\n", "no runs"),
        ("manifest.json", "headline", "title", "headline is missing or wrong"),
        ("manifest.json", '"test": 20', '"test": "20"', "data.sites.north.test is missing or wrong"),
        ("manifest.json", '"a",', "", "disagree"),
        ("progress.json", "crc32", "crc", "metrics.crc32 is missing or wrong"),
        ("metrics.csv", "GLOBAL", "global", "checksum"),
    ],
)
def test_an_edited_file_is_named_with_its_fault(tmp_path, name, pattern, replacement, fault):
    path = write(tmp_path, seeds("fedavg", [0.5])) / name
    path.write_text(re.sub(pattern, replacement, path.read_text()))
    with pytest.raises(UserError, match=f"{name} was changed.*{re.escape(fault)}"):
        write_report(tmp_path)


def test_lost_progress_is_not_taken_for_a_sweep_without_scores(tmp_path):
    (write(tmp_path, seeds("fedavg", [0.5])) / "progress.json").unlink()
    with pytest.raises(UserError, match=r"progress\.json is missing"):
        write_report(tmp_path)


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(tmp_path):
    before = load_results(write(tmp_path, seeds("fedavg", [0.5])))
    runs, baselines = before.runs, before.baselines
    for path in (tmp_path / "runs.csv", tmp_path / "baselines.csv"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    after = load_results(tmp_path)
    assert after.runs.equals(runs) and after.baselines.equals(baselines)
