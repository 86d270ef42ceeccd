import json

import pytest

from plait.text import read_records
from support.small_language_model import chat

PAIR = chat('Say "a, b"', "a, b\nc")


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_records(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.jsonl", json.dumps({"messages": PAIR}), 1),
        ("a.JSONL", "\ufeff\r\n" + json.dumps({"messages": PAIR, "id": 1}) + "\r\n\r\n", 2),
        ("a.json", json.dumps([{"messages": PAIR}], indent=1), 2),
        ("a.jsonl", r'{"Prompt": "Say \"a, b\"", "completion": "a, b\nc", "text": "x"}', 1),
        ("a.jsonl", r'{"instruction": "Say \"a, b\"", "input": "", "output": "a, b\nc"}', 1),
        ("a.csv", 'prompt,completion\n"Say ""a, b""","a, b\nc"\n', 2),
        ("a.csv", 'Chats\r\n\r\nQuestion;Answer;\r\n;;\r\n"Say ""a, b""";"a, b\r\nc";\r\n', 5),
        ("a.csv", 'prompt, completion\n"Say ""a, b""", "a, b\nc"', 2),
        ("a.csv", ',prompt,completion\n0,"Say ""a, b""","a, b\nc"', 2),
        ("a.tsv", 'response\tprompt\n"a, b\nc"\tSay "a, b"\n', 2),
        ("a.csv", 'messages\n"' + json.dumps(PAIR).replace('"', '""') + '"', 2),
    ],
)
def test_each_form_gives_the_same_conversation(read, name, content, line):
    (record,) = read(name, content)
    assert (record.messages, record.line) == (PAIR, line)


def test_text_is_kept_as_it_is(read):
    assert read("a.txt", " one\r\n\r\ntwo \n")[0].text == " one\n\ntwo"
    assert read("a.jsonl", '{"text": "a\u2028b\x85c"}')[0].text == "a\u2028b\x85c"
    assert [each.text for each in read("a.csv", "text\n 007\nNA\n")] == [" 007", "NA"]
    assert len(read("a.csv", "text\n" + "a" * 200_000)[0].text) == 200_000


def test_context_system_and_other_names_for_roles(read):
    row = {"system": "s", "instruction": "a", "context": "b", "response": 42}
    system = [{"role": "system", "content": "s"}]
    assert read("a.jsonl", json.dumps(row))[0].messages == system + chat("a\n\nb", "42")
    row = {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}
    (record,) = read("a.jsonl", json.dumps(row))
    assert [(m["role"], m["content"]) for m in record.messages] == [
        ("user", "a"),
        ("assistant", "b"),
    ]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"text": "a"', "invalid JSON at column 13"),
        ('"a"', "expected an object"),
        ('{"body": "a"}', "found 'body'"),
        ('{"prompt": "a", "completion": ""}', r"'completion' \(empty\)"),
        ('{"prompt": "a", "completion": 1.50}', "must be text"),
        ('{"prompt": "a", "answer": "b", "output": "c"}', "both 'answer' and 'output'"),
        ('{"text": "a", "text": "b"}', "'text' is given more than once"),
        (r'{"text": "\ud83d"}', "half of a character"),
        ('{"messages": [{"role": "bot", "content": "a"}]}', "role of message 1"),
        (json.dumps({"messages": chat("a")}), "no reply"),
        (json.dumps({"messages": chat("a", None)}), "message 2 must be text"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda each: each[:30],
)
def test_a_bad_line_is_reported_with_its_number(read, line, fault):
    with pytest.raises(ValueError, match=f"line 3: .*{fault}"):
        read("a.jsonl", f'{{"text": "good"}}\n\n{line}\n{{"text": "good"}}')


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.csv", 'prompt,completion\n"a\nb",c\nd,e,f\n', "line 4: it has 3 cells"),
        ("a.csv", 'prompt,completion\na,b\n"c,d\ne,f\n', "line 3: a double quote"),
        ("a.csv", "prompt,completion,\na,b,c\n", "line 2: .* no name"),
        ("a.csv", "a,b\nc,d\n", "needs a header"),
        ("a.csv", "text\n", "no samples"),
        ("a.json", '[\n{"text": "a"},\n{"text" "b"}\n]', "line 3: invalid JSON"),
        ("a.jsonl", "x\n" * 12, "line 10: .*\nand 2 more"),
        ("a.txt", b"one\ncaf\xe9", "line 2: it is not UTF-8"),
        ("a.txt", "one".encode("utf-16-le"), "line 1: .* UTF-8"),
        ("a.txt", "\n", "no samples"),
        ("a.parquet", "", "must end in"),
    ],
)
def test_a_bad_file_is_refused(read, name, content, fault):
    with pytest.raises(ValueError, match=fault):
        read(name, content)
