"""What tests need from outside. A missing thing skips the test on a user's machine and fails it in CI."""

import importlib
import io
import logging
import os
import shutil
import subprocess
import sys
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import pytest

from radharm import cli

REPOSITORY = Path(__file__).parent.parent


def modules_with(text):
    """The names of radharm's modules whose source holds a text."""
    for root in (REPOSITORY / name for name in ("core", "plugins", "daemon")):
        for path in sorted(root.rglob("*.py")):
            if text in path.read_text(encoding="utf-8"):
                yield ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def unavailable(reason):
    (pytest.fail if os.environ.get("RADHARM_REQUIRE_ALL") else pytest.skip)(reason)


def data_folder():
    if not os.environ.get("RADHARM_DATA"):
        unavailable("RADHARM_DATA does not point to the reference data")
    return Path(os.environ["RADHARM_DATA"])


def need_program(name):
    """A program's path. pynetdicom installs scripts with DCMTK's names, which are passed over."""
    for folder in [*os.get_exec_path(), "/usr/sbin"]:
        if found := shutil.which(name, path=folder):
            with Path(found).open("rb") as file:
                if b"pynetdicom" not in file.read(1000):
                    return found
    return unavailable(f"{name} is not installed")


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return unavailable(f"{name} is not installed")


def run_cli(*arguments, cwd=None):
    """Run `radharm` in this process, which spares its imports. Warnings show in `stderr`, as for a user."""
    command, stdout, stderr = ["radharm", *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        chdir(cwd or "."),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.MonkeyPatch.context() as patch,
        warnings.catch_warnings(record=True) as warned,
    ):
        patch.setattr(sys, "argv", command)
        patch.setattr(cli, "collect_garbage_rarely", lambda: None)  # conftest.py has called it.
        patch.setattr(logging.root, "handlers", [])
        with pytest.raises(SystemExit) as ended:
            cli.main()
    reset_loggers()
    stderr.writelines(f"{warning.category.__name__}: {warning.message}\n" for warning in warned)
    return subprocess.CompletedProcess(command, ended.value.code, stdout.getvalue(), stderr.getvalue())


def reset_loggers():
    """Undo the logging that a command has set up in this process."""
    for name in ("radharm", "radharm_plugins"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)


def run_cli_process(*arguments, cwd=None):
    """Run `radharm` in a process of its own."""
    command = [sys.executable, "-m", "radharm", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def link(path, target):
    """Make a symbolic link. Windows allows that only in developer mode, and Wine only pretends to."""
    with suppress(OSError):
        path.symlink_to(target, target_is_directory=Path(path.parent, target).is_dir())
    if not path.is_symlink():
        unavailable("this system makes no symbolic links")


def assert_private(*paths):
    """Only their owner may use these files. On Windows, a file inherits its folder's rights instead."""
    if os.name == "posix":
        assert [path for path in paths if path.stat().st_mode & 0o077] == []
