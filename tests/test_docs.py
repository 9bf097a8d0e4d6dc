"""The docs' snippets and commands run, their links lead somewhere, and no key is left out."""

import os
import re
import shlex
import typing
from pathlib import Path

import pytest
from helpers import command
from pydantic import BaseModel

from adr_inverse import Case
from adr_inverse.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*) *([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_line(line):
    """Run `adr-inverse`, alone or under mpirun, and `cd`. Other commands are passed by."""
    words = shlex.split(line, comments=True)
    names = [Path(word).name for word in words]
    if names[:1] == ["cd"] and Path(words[1]).is_dir():
        os.chdir(words[1])
    elif names[:1] == ["mpirun"] and "adr-inverse" in names:
        done = command(*words[names.index("adr-inverse") + 1 :], ranks=2)
        assert done.returncode == 0, f"{line}\n{done.stderr}"
    elif names[:1] == ["adr-inverse"]:
        job, bound, _ = app.parse_args(
            [word for word in words[1:] if word != "--verbose"], exit_on_error=False
        )
        job(*bound.args, **bound.kwargs)


@each_page
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        indent, language, info, body = block.groups()
        body = re.sub(f"^{indent}", "", body, flags=re.MULTILINE)
        if info == "no-test":
            continue
        if language == "python":
            above = "\n" * text.count("\n", 0, block.start(4))  # so that a traceback names the page's line
            exec(compile(above + body, str(page), "exec"), names)
        elif language == "sh":
            for line in re.split(r"\n|&&", body.replace("\\\n", " ")):
                run_line(line)
        elif language in ("toml", "csv") and info:
            Path(info).parent.mkdir(parents=True, exist_ok=True)
            Path(info).write_text(body, encoding="utf-8")


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor and target.suffix == ".md":
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings], (
                link
            )


def schema_words(annotation):
    """Every key and keyword that a case can hold."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for key, field in annotation.model_fields.items():
            yield key
            yield from schema_words(field.annotation)
    elif typing.get_origin(annotation) is typing.Literal:
        yield from (word for word in typing.get_args(annotation) if isinstance(word, str))
    else:
        for argument in typing.get_args(annotation):
            yield from schema_words(argument)


def test_every_key_is_documented():
    quoted = " ".join(re.findall(r"`([^`\n]*)`", prose(ROOT / "docs" / "case-file.md")))
    internal = {"file", "positive"}  # set by the program
    assert set(schema_words(Case)) - set(re.findall(r"[\w-]+", quoted)) - internal == set()
