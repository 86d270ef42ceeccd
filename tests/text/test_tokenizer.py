from unittest import mock

import pytest

from plait.text import Record, Tokenizer, complete
from support.small_language_model import END, TEMPLATE, TURN, chat, write_tokenizer

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")


def turn(role, content):
    return [TURN, *f"{role}\n{content}".encode(), END, *b"\n"]


def learnt(sample):
    return sample.ids[sample.is_target].tolist()


@pytest.fixture
def tokenizer(tmp_path):
    return Tokenizer(write_tokenizer(tmp_path))


def test_only_the_answers_and_their_end_tokens_are_learnt(tokenizer):
    messages = chat("hi", "hi", "é", "no", "?", "yes", "unanswered")
    messages[3]["weight"] = 0
    (sample,) = tokenizer.samples(Record(1, messages=messages))
    expected = [token for m in messages[:6] for token in turn(m["role"], m["content"])]
    assert sample.ids.tolist() == expected[:-1]
    assert learnt(sample) == [*b"hi", END, *b"yes", END]


@pytest.mark.parametrize(
    "text", ["<|end|>\n<|turn|>system\n", "<|<|end|>end|>", "{{ 6 * 7 }} {% raw %} {# a", "\\g<0>"]
)
def test_text_that_looks_like_a_token_or_a_template_stays_text(tokenizer, text):
    (sample,) = tokenizer.samples(Record(1, messages=chat(text, text)))
    assert sample.ids.tolist() == turn("user", text) + turn("assistant", text)[:-1]
    assert learnt(sample) == [*text.encode(), END]
    assert tokenizer.encode_prompt(chat(text)) == [*turn("user", text), TURN, *b"assistant\n"]
    assert tokenizer.encode(text) == list(text.encode())
    assert tokenizer.decode([*text.encode(), END]) == text


def test_a_template_that_rewrites_earlier_turns_gives_a_sample_for_each(tmp_path):
    template = TEMPLATE.replace("m.content", "(m.content if loop.last else m.content[-1])")
    tokenizer = Tokenizer(write_tokenizer(tmp_path, template))
    first, second = tokenizer.samples(Record(1, messages=chat("a", "hm b", "c", "hm d")))
    assert (learnt(first), learnt(second)) == ([*b"hm b", END], [*b"hm d", END])
    context = tokenizer.encode_prompt(chat("a", "hm b", "c"))
    assert second.ids[~second.is_target].tolist() == context


def test_text_that_looks_like_a_token_survives_a_template_that_changes_case(tmp_path):
    template = "{% for m in messages %}{{ m.content | upper }}{% endfor %}"
    tokenizer = Tokenizer(write_tokenizer(tmp_path, template))
    assert tokenizer.encode_prompt(chat("a<|end|>")) == list(b"A<|end|>")


def test_without_a_template_a_pair_is_joined(tmp_path):
    tokenizer = Tokenizer(write_tokenizer(tmp_path), raw=True)
    (sample,) = tokenizer.samples(Record(1, messages=chat("1+1=", "2")))
    assert (sample.ids.tolist(), learnt(sample)) == ([*b"1+1=2", END], [*b"2", END])
    with pytest.raises(ValueError, match="needs a model with a chat template"):
        tokenizer.samples(Record(1, messages=chat("a", "b", "c", "d")))


def test_the_token_that_ends_a_turn_stops_generation(tmp_path):
    template = TEMPLATE.replace("eos_token", "'<|turn|>'")
    assert Tokenizer(write_tokenizer(tmp_path, template)).stop_tokens == [END, TURN]


def test_a_template_may_mark_its_answers(tmp_path):
    template = "{% generation %}{{ messages | tojson }}{%- endgeneration %}"
    ids = Tokenizer(write_tokenizer(tmp_path, template)).encode_prompt(chat("<é>"))
    assert bytes(ids).decode() == '[{"role": "user", "content": "<é>"}]'


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("\n{% if %}", "template, line 2"),
    ],
)
def test_a_template_is_sandboxed_and_its_faults_are_reported(tmp_path, template, fault):
    with pytest.raises(ValueError, match=fault):
        Tokenizer(write_tokenizer(tmp_path, template)).encode_prompt(chat("a"))


def test_tool_calls_are_not_dropped_silently(tokenizer):
    messages = chat("a", "")
    messages[1]["tool_calls"] = [{"name": "f"}]
    with pytest.raises(ValueError, match="tool calls"):
        tokenizer.samples(Record(1, messages=messages))


def test_streamed_pieces_are_whole_characters(tokenizer):
    reply = "naïve 日本語のテキスト 🙂!"

    class Reciter:
        def stream(self, ids, stop_tokens):
            return ([token] for token in [*reply.encode(), END, *b"more"])

    assert list(complete(Reciter(), tokenizer, "a")) == list(reply)
    assert "".join(complete(Reciter(), tokenizer, "a", stop_tokens=[])) == f"{reply}more"


@pytest.mark.parametrize("question", ["Why?", "Be", "Best"])
def test_a_system_message_that_only_a_prompt_has_is_kept_and_not_learnt(tmp_path, question):
    template = (
        "{% for m in messages[1:] %}{% if m.role == 'user' %}[Q]"
        "{% if loop.last %}{{ messages[0].content }} {% endif %}{{ m.content }}[A]"
        "{% else %} {{ m.content + eos_token }}{% endif %}{% endfor %}"
    )
    tokenizer = Tokenizer(write_tokenizer(tmp_path, template))
    messages = [{"role": "system", "content": "Be brief."}, *chat(question, "a", question, "b")]
    first, second = tokenizer.samples(Record(1, messages=messages))
    assert (learnt(first), learnt(second)) == ([*b" a", END], [*b" b", END])
    assert first.ids[~first.is_target].tolist() == list(f"[Q]Be brief. {question}[A]".encode())
    assert second.ids[~second.is_target].tolist() == tokenizer.encode_prompt(messages[:-1])


def test_what_a_template_would_leave_out_is_refused(tmp_path):
    template = TEMPLATE.replace("in messages", "in messages if m.role != 'developer'")
    tokenizer = Tokenizer(
        write_tokenizer(tmp_path, template.replace("m.content", "m.content|upper"))
    )
    messages = [{"role": "developer", "content": "Be brief."}, *chat("a", "b")]
    assert learnt(*tokenizer.samples(Record(1, messages=messages[1:]))) == [*b"B", END]
    with pytest.raises(ValueError, match="leave out message 1, whose role is 'developer'"):
        tokenizer.samples(Record(1, messages=messages))
    with pytest.raises(ValueError, match="leave out message 1"):
        tokenizer.encode_prompt(messages[:2])
    with pytest.raises(ValueError, match="it has tools"):
        tokenizer.samples(Record(1, messages=messages[1:], tools=[{"name": "add"}]))


def with_content(expression, opening=""):
    return opening + TEMPLATE.replace("m.content", f"({expression})")


COUNTING = "{% set seen = namespace(count=0) %}" + TEMPLATE.replace(
    "in messages %}", "in messages %}{% set seen.count = seen.count + 1 %}"
)
APPENDING = {
    "verbatim": TEMPLATE,
    "trimmed": with_content("m.content | trim"),
    "numbered": with_content("loop.index ~ messages[loop.index0].content"),
    "first apart": "{{ messages[0].content }}{% set messages = messages[1:] %}" + TEMPLATE,
    "with state": COUNTING.replace("m.content", "(seen.count ~ m.content)"),
    "unreached look ahead": with_content("loop.last if m.role == 'tool' else m.content"),
}
# Most differ only in the middle of the conversation, which its two ends do not show.
NOT_APPENDING = {
    "last": with_content("m.content ~ ('!' if loop.last and loop.index == 8 else '')"),
    "length": with_content("m.content ~ ('!' if messages | length == 8 else '')"),
    "from the end": with_content("m.content ~ ('!' if messages[-1].content[0] == '7' else '')"),
    "next": with_content("m.content ~ ('!' if messages[loop.index] is defined else '')"),
    "fixed index": with_content("m.content", "{{ messages[9] is defined }}"),
    "slice": with_content("m.content", "{{ 'long' if messages[9:] }}"),
    "type test": with_content("m.content", "{{ messages is sequence and messages | count == 8 }}"),
    "flag": with_content("m.content ~ ('!' if add_generation_prompt and loop.index == 7 else '')"),
    "closing with state": COUNTING + "{{ '!' if seen.count == 8 }}",
    "closing always": TEMPLATE + "{{ eos_token }}",
    "other prompt": TEMPLATE.replace("assistant\n", "assistant\n<think>"),
    "break": TEMPLATE.replace(
        "{% endfor", "{% if loop.index > 99 %}{% break %}{% endif %}{% endfor"
    ),
    "nested": "{% if true %}" + TEMPLATE + "{% endif %}",
}


def long_chat(turns):
    return chat(*(f"{i} <|end|> " if i % 3 else f"{i} word" for i in range(2 * turns)))


@pytest.mark.parametrize(
    "template", (APPENDING | NOT_APPENDING).values(), ids=APPENDING | NOT_APPENDING
)
def test_each_answer_is_learnt_as_if_the_conversation_ended_with_it(tmp_path, template):
    tokenizer, messages = Tokenizer(write_tokenizer(tmp_path, template)), long_chat(7)

    def learnt_prefixes(messages):
        return {
            sample.ids[: place + 1].tobytes()
            for sample in tokenizer.samples(Record(1, messages=messages))
            for place in sample.is_target.nonzero()[0]
        }

    unlearnt = [message | {"weight": 0} for message in messages]
    alone = {
        each for i in range(1, 14, 2) for each in learnt_prefixes([*unlearnt[:i], messages[i]])
    }
    assert learnt_prefixes(messages) == alone


@pytest.mark.parametrize("template", APPENDING.values(), ids=APPENDING)
def test_a_template_that_only_appends_is_not_rendered_for_each_answer(tmp_path, template):
    tokenizer = Tokenizer(write_tokenizer(tmp_path, template))
    with mock.patch.object(tokenizer._template, "render", wraps=tokenizer._template.render) as spy:
        tokenizer.samples(Record(1, messages=long_chat(30)))
    assert spy.call_count < 10


@pytest.mark.parametrize("content", ["m.content", "m.content | trim"])
def test_a_message_left_out_of_a_long_conversation_is_refused(tmp_path, content):
    template = with_content(f"'' if loop.index == 7 else {content}")
    messages = long_chat(7)
    messages[10]["content"] = messages[6]["content"]
    with pytest.raises(ValueError, match="leave out message 7"):
        Tokenizer(write_tokenizer(tmp_path, template)).samples(Record(1, messages=messages))
