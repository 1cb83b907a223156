"""The program's JSON against its schema, and its other reports against readers that others wrote."""

import csv
import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import jsonschema

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/output.schema.json").read_text())


def solve(folder, *args):
    ran = subprocess.run(["covey", "solve", "--json", *args], cwd=folder, capture_output=True, check=False)
    return [json.loads(line) for line in ran.stdout.splitlines()]


def check(kind, value):
    jsonschema.validate(value, SCHEMA)
    assert set(value) == set(SCHEMA["$defs"][kind]["properties"])


def test_every_kind_of_answer_fits_the_schema(tmp_path):
    (tmp_path / "cubes").write_text("a 1 0\na 1 2 0\na 1 -2 0\n")
    (tmp_path / "f").write_text("p cnf 3 3\n-1 2 0\n-1 -2 0\n1 3 0\n")
    flags = [[], ["--assume=3,1"], ["--cubes=cubes", "--sample=2"]]
    answers = [answer for more in flags for answer in solve(tmp_path, "f", *more)]
    assert [(it["result"], it["core"]) for it in answers] == [
        ("SAT", None),
        ("UNSAT", [1]),
        ("UNKNOWN", None),
    ]
    assert answers[2]["estimate"]["cubes"] == 3
    for answer in answers:
        check("answer", answer)


def test_a_batchs_reports_keep_odd_names_as_text(tmp_path):
    files = {'=a,"b".cnf': "p cnf 1 1\n1 0\n", "<b>&\x01\n.cnf": "p cnf 0 1\n0\n", "c é.cnf": "<html>"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    reports = [f"--report=report.{ending}" for ending in ("json", "csv", "xml")]
    rows = solve(tmp_path, "--state=kept", "--expect=sat", *reports, *files)
    report = json.loads((tmp_path / "report.json").read_text())
    check("report", report)
    for row in rows:
        check("row", row)
    assert sorted(rows, key=lambda row: list(files).index(row["file"])) == report["formulas"]
    with (tmp_path / "report.csv").open(newline="") as table:
        cells = [(row["file"].removeprefix("'"), row["result"]) for row in csv.DictReader(table)]
    assert cells == list(zip(files, ["SAT", "UNSAT", "ERROR"]))
    cases = ElementTree.parse(tmp_path / "report.xml").findall("testsuite/testcase")
    assert [case[0].tag for case in cases] == ["system-out", "failure", "error"]
    assert cases[1].get("name") == "<b>&\ufffd\ufffd.cnf"
