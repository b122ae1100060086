"""What a chat template is given, and which of a model's templates is used."""

import pytest

import iree.jax as ij
from iree.jax.cli import main
from iree.jax.models.lm import tokenizer_files
from iree.jax.models.lm.chat_template import ChatTemplate
from iree.jax.models.lm.source import Source

import checkpoints

HELLO = [{"role": "user", "content": "Hello"}]
NAMED = {"default": "plain", "tool_use": "{{ tools[0].name }}", "rag": "{{ documents[0].text }}"}


def without_hint(city):
    """Finds a city."""


def with_a_set(cities: set[str]):
    """Finds cities.

    Args:
        cities: Their names.
    """


@pytest.mark.parametrize("in_files", [False, True])
def test_tools_or_a_name_choose_among_templates(tmp_path, in_files):
    listed = [{"name": name, "template": text} for name, text in NAMED.items()]
    checkpoints.write(tmp_path, tokenizer_config={"chat_template": "old" if in_files else listed})
    if in_files:
        (more := tmp_path / "additional_chat_templates").mkdir()
        for name, text in NAMED.items():
            (more / f"{name}.jinja").write_text(text)
        (more / "default.jinja").rename(tmp_path / "chat_template.jinja")
    source = Source(str(tmp_path))
    template = ChatTemplate(
        tokenizer_files.read_chat_template(source, tokenizer_files.read(source)), {}
    )
    assert template.prompt(HELLO) == "plain"
    assert template.prompt(HELLO, tools=[{"name": "add"}]) == "add"
    assert template.prompt(HELLO, chat_template="rag", documents=[{"text": "Moon"}]) == "Moon"
    assert template.prompt(HELLO, chat_template="{{ x }}", x=3) == "3"


@pytest.mark.parametrize(("trim", "expected"), [("", "So "), ("| trim", "So")])
def test_the_last_message_can_be_continued(trim, expected):
    text = "{{ messages[-1].content" + trim + " }}.{{ add_generation_prompt }}"
    messages = [*HELLO, {"role": "assistant", "content": "So "}]
    assert ChatTemplate(text, {}).prompt(messages, continue_final_message=True) == expected
    assert messages[-1]["content"] == "So "


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"tools": {"name": "add"}}, "expected a list"),
        ({"tools": ["add"]}, "expected a function or a JSON schema"),
        ({"tools": [lambda: 0]}, "no docstring"),
        ({"tools": [without_hint]}, "without_hint cannot be described: city needs a type hint"),
        ({"tools": [with_a_set]}, r"set\[str\] has no JSON schema"),
        ({"documents": ["Moon"]}, "Expected documents"),
        ({"chat_template": "other"}, "no chat template 'other'.*default, tool_use, rag"),
        ({"max_length": 5}, "max_length is an option of transformers"),
        ({"temperature": 0.5}, r"Pass Sampling\(temperature"),
        ({"continue_final_message": True}, "drops the last message"),
    ],
)
def test_wrong_keywords_are_refused_by_name(variables, cause):
    with pytest.raises(ij.Error, match=cause):
        ChatTemplate(NAMED, {}).prompt(HELLO, **variables)


def test_an_image_is_refused():
    with pytest.raises(ij.Error, match="holds 'image'"):
        ChatTemplate(NAMED, {}).prompt([{"role": "user", "content": [{"type": "image"}]}])


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--variable=thinking", "expected NAME=VALUE"),
        ("--variable=sampling=1", "cannot set sampling"),
        ("--tools=missing.json", "missing.json"),
        (f"--tools={__file__}", "is not JSON"),
    ],
    ids=["no value", "taken", "missing", "not JSON"],
)
def test_the_command_refuses_wrong_variables_before_it_loads(option, cause, tmp_path, capsys):
    assert main(["chat", str(tmp_path), option]) == 1
    assert cause in capsys.readouterr().err
