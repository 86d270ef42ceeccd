"""How `make check-install` reads the pages, and judges what their checks print."""

import re
import subprocess

import pytest

from support.paths import ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "packaging")
    from install_pages import Step, matches, read_dockerfile, read_routes


def marked(mark, block):
    return f"<!-- check-install {mark} -->\n```sh\n{block}\n```\n\nProse.\n\n"


@pytest.fixture
def routes_of(tmp_path):
    def read(*parts):
        page = tmp_path / "page.md"
        page.write_text("".join(parts))
        return {route.name: route.steps for route in read_routes(page)}

    return read


def test_a_route_has_its_own_blocks_in_order(routes_of):
    routes = routes_of(
        marked("run: a b", "prepare"),
        "```sh\nunmarked\n```\n",
        marked("run: b", "one\n\ntwo"),
        marked("run: a b", "check"),
        marked("expect", "fine"),
    )
    prepare, check = Step("prepare\n"), Step("check\n", "fine\n")
    assert routes == {"a": [prepare, check], "b": [prepare, Step("one\n\ntwo\n"), check]}


def test_a_file_is_written_as_the_page_has_it(routes_of, tmp_path):
    text = 'it\'s "$HOME" `%s` \\n\nEOF'
    page = marked("write main.cc: a", text), marked("run: a", "check"), marked("expect", "fine")
    subprocess.run(["bash", "-c", routes_of(*page)["a"][0].commands], cwd=tmp_path, check=True)
    assert (tmp_path / "main.cc").read_text() == text + "\n"


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("\n<!-- check-install run: a -->\nProse.\n", "page.md:2: no code block"),
        ("<!-- check-install run: a -->", "no code block"),
        (marked("rum: a", "x"), "'rum: a' is no valid mark"),
        (marked("run", "x"), "no valid mark"),
        (marked("expect", "x"), "no valid mark"),
        (marked("run: a", "x") + marked("expect", "y") * 2, "no valid mark"),
        (marked("run: a", "x"), "'a' does not end in an expected output"),
        (marked("run: a", "x") + marked("run: b", "x") + marked("expect", "y"), "'a' does not end"),
    ],
)
def test_a_mistake_in_the_marks_is_reported(routes_of, page, complaint):
    with pytest.raises(ValueError, match=complaint):
        routes_of(page)


@pytest.mark.parametrize(
    ("expected", "output", "is_match"),
    [
        ("a (b)\n", "a (b)\n", True),
        ("a.b\n", "axb\n", False),
        ("a\n", "a\nb\n", False),
        ("a\n", "", False),
        ("a ... z\n", "a b c z\n", True),
        ("a...z\n", "a\nz\n", False),
        ("...\na\n...\nb\n...\n", "x\ny\na\nb\n", True),
        ("...\na\n...\nb\n...\n", "b\na\n", False),
        ("...\nok a\n", "not ok a\n", False),
        ("...\nscore: 78.00%\n", "load 5.0%\nscore: 80.50%\n", True),
        ("score: 78.00%\n", "score: 74.90%\n", False),
        ("score: 78.00%\n", "score: 7.80%\n", False),
        ("score: 78.00%\n", "score: nan%\n", False),
    ],
)
def test_outputs_are_compared(expected, output, is_match):
    assert matches(expected, output) == is_match


def test_a_dockerfile_is_translated_whole_or_not_at_all(tmp_path):
    dockerfile = tmp_path / "Dockerfile"
    dockerfile.write_text("# Note\nFROM debian\n\nENV A=1\nRUN one \\\n && two\n")
    variable, command = read_dockerfile(dockerfile)
    assert variable == Step("export A=1\n")
    assert command.commands.endswith(" sh -c 'one  && two'\n")
    dockerfile.write_text("COPY a b\n")
    with pytest.raises(ValueError, match="no translation for 'COPY a b'"):
        read_dockerfile(dockerfile)


def test_the_real_pages_have_their_routes():
    pages = (ROOT / "docs/install").glob("*.md")
    names = [route.name for page in pages for route in read_routes(page)]
    assert len(set(names)) == len(names)
    assert {"wheel", "sdist", "git", "cpp", "docker"} <= set(names)
    assert read_dockerfile(ROOT / "packaging/Dockerfile")


@pytest.mark.parametrize("page", ["source.md", "cpp.md"])
def test_the_pages_list_every_package_that_cmake_asks_for(page):
    dependencies = (ROOT / "cmake/dependencies.cmake").read_text()
    required = set(re.findall(r"^plait_require\(.* (\S+)\)$", dependencies, re.MULTILINE))
    listed = read_routes(ROOT / "docs/install" / page)[0].steps[0].commands.split()
    assert required and required <= set(listed)
