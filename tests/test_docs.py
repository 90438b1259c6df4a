"""The manual's examples, run as a reader would run them.

A page's `bash` and `python` blocks run in order, in a folder that holds the demo's output and `configs/`.
A block with `title="name"` is written to that file. Other `yaml` blocks must be valid configs.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import radharm
from radharm.cli import build_app
from radharm.config import Config
from radharm.plugin.registry import KINDS, available
from tests.support import REPOSITORY, run_cli

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def bash(code):
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    environment = {**os.environ, "PATH": path, "LOKY_MAX_CPU_COUNT": "2"}
    done = subprocess.run(["bash", "-ec", code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def run_commands(code):
    """Run plain `radharm` commands in this process, with the words that bash makes of each line."""
    lines = list(filter(None, code.replace("\\\n", "").splitlines()))
    if not all(re.fullmatch(r"(radharm|head|cat) [^|&;<>]*", line) for line in lines):
        bash(code)
        return
    for line in lines:
        if line.startswith("radharm"):
            done = run_cli(*bash(f"printf '%s\\n' {line}").splitlines()[1:])
            assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"
        else:
            bash(line)


@pytest.mark.skipif(os.name != "posix", reason="the examples are written for bash")
@pages
def test_examples_run(page, request, tmp_path, monkeypatch):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    if any("radharm-demo" in code for _, _, code in blocks):
        shutil.copytree(request.getfixturevalue("demo")[0], tmp_path / "radharm-demo")
    shutil.copytree(REPOSITORY / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}  # A Python block may use the names of those before it.
    for language, title, code in blocks:
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(code)
        elif language == "yaml":
            (tmp_path / "example.yaml").write_text(code)
            radharm.load_config(tmp_path / "example.yaml")
        elif language == "bash":
            (bash if page.name == "README.md" else run_commands)(code)
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            assert page.name == "README.md", "only the install commands, which CI runs, are left out"
        else:
            assert language in ("text", "console", "toml", "math", "r"), (
                f"a {language!r} block is not checked"
            )


@pages
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_every_command_key_option_and_name_is_in_the_manual_or_its_plugins_help():
    names = {command.callback.__name__ for command in build_app().registered_commands}
    names |= {*Config.model_fields, *dir(radharm)}
    for kind in KINDS:
        for name, plugin in available(kind).items():
            if plugin.__module__.startswith(("radharm_plugins.", "radharm_daemon.")):
                options = radharm.plugin.step.options_schema(plugin).model_fields
                in_its_help = re.findall(r"^\s+(\w+)(?: \(required\))?: ", plugin.__doc__, re.MULTILINE)
                names |= {name, *options.keys() - in_its_help}
    assert [name for name in sorted(names) if not re.search(rf"\b{name}\b", MANUAL)] == []
