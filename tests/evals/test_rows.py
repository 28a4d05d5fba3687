import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard import CardError
from cuecard.evals.rows import MAX_LINE, BadRow, Row, read_rows, stream_rows

CELL = st.text(st.sampled_from('ab é,;\t"\n{}'), max_size=8).map(lambda text: f"x{text}")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", b'id,text\n007,"a, b"'),
        ("a.CSV", b'\xef\xbb\xbf\r\n id , text,,\r\n,,,\r\n007, "a, b",,\r\n\r\n'),
        ("a.csv", b"id;text\r007;a, b\r"),
        ("a.csv", b"sep=|\r\nid|text\r\n007|a, b\r\n"),
        ("a.tsv", b"id\ttext\n007\ta, b\n"),
        ("a.jsonl", b'\xef\xbb\xbf\r\n{"id": "007", "text": "a, b"}\r\n \r\n'),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(project, name, content):
    assert [row.values for row in stream_rows(project.write(name, content))] == [{"id": "007", "text": "a, b"}]


@settings(max_examples=60)
@given(st.lists(st.tuples(CELL, CELL), max_size=4), st.sampled_from(",;\t"))
def test_what_is_written_is_read_back(cells, delimiter):
    rows, table = [{"a": a, "b": b} for a, b in cells], io.StringIO(newline=None)
    csv.writer(table, delimiter=delimiter).writerows([("a", "b"), *cells])
    lines = io.StringIO("\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
    table.seek(0)

    assert [row.values for row in read_rows(table, Path("a.csv"))] == rows
    assert [row.values for row in read_rows(lines, Path("a.jsonl"))] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b'a,b\n1,2\n"3,4\n5,6\n', "a.csv:3:1.*invalid CSV"),
        ("a.csv", b"a,a\n1,2\n", "two columns are named `a`"),
        ("a.csv", "a\né\n".encode("latin-1"), "not UTF-8"),
        ("a.xlsx", b"PK", "not a data set"),
        pytest.param("a.jsonl", b"x" * (MAX_LINE + 1), "longer than the limit", id="long"),
    ],
)
def test_a_file_whose_rows_cannot_be_told_apart_is_refused(project, name, content, message):
    with pytest.raises(CardError, match=message):
        list(stream_rows(project.write(name, content)))


def test_a_bad_row_leaves_the_others_usable(project):
    table = stream_rows(project.write("a.csv", 'a,b\n1\n"1\n",2\n1,2,3\n'))
    lines = stream_rows(project.write("a.jsonl", '{"a": \n"text"\n[1]\n{"a": NaN}'))

    assert [(row.line, bool(row.problem)) for row in table] == [(2, True), (3, False), (5, True)]
    assert [bool(row.problem) for row in lines] == [True, False, True, True]


def test_the_message_is_the_template_or_the_input_or_the_whole_row():
    row = Row(1, {"First name": "Ada", "tags": ["é"], "note": None})

    assert row.message(r"{{ first name }} {{tags}}{{note}} \{{x}}") == 'Ada ["é"] {{x}}'
    assert json.loads(row.message(None)) == row.values
    assert Row(1, {"id": 1, "Input": "Hi"}).message(None) == Row(1, {"text": "Hi"}).message(None) == "Hi"
    with pytest.raises(BadRow, match="empty"):
        row.message("{{note}}")
