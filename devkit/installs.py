"""Installs the project into a new virtual environment and smoke-tests the installation.

``python -m devkit.installs`` installs from the wheel, the sdist and a git URL. Each compiles the extensions,
which takes minutes. The git URL installs the last commit; the others install the working tree.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

CHECKOUT = Path(__file__).resolve().parent.parent
LANGUAGES = ("nodes", "eventscript", "process", "harness", "wiring")
INSTALL_METHODS = ("wheel", "sdist", "git")
_FIXTURE_TEST = """
def test_a_ticket_opens(streamflow_driver):
    driver = streamflow_driver()
    driver.send("ticket.opened", "t-1", {"subject": "Cannot sign in"})
    assert driver.state("t-1")["state"] == "open"
"""


class InstallCheckError(Exception):
    """An installation command or a smoke test failed."""


def run_isolated(*command: str | Path, cwd: Path, **variables: str) -> str:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "PYTEST", "STREAMFLOW_"))
    }
    process = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True, check=False
    )
    if process.returncode:
        output = (process.stdout + process.stderr)[-4000:]
        raise InstallCheckError(
            f"{' '.join(map(str, command))} exited with status {process.returncode}:\n{output}"
        )
    return process.stdout


def copy_checkout(directory: Path) -> None:
    """Copy the files that git does not ignore to ``directory``, which excludes build artifacts."""
    for name in run_isolated("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, directory / name)


def build_sdist(directory: Path) -> Path:
    copy_checkout(directory / "source")
    run_isolated(
        sys.executable,
        "-m",
        "uv",
        "build",
        "--python",
        sys.executable,
        "--sdist",
        "source",
        "-o",
        "dist",
        cwd=directory,
    )
    shutil.rmtree(directory / "source")
    return next(directory.glob("dist/*.tar.gz"))


def build_wheel(sdist: Path, **variables: str) -> Path:
    command = ("uv", "build", "--python", sys.executable, "--wheel", sdist, "-o", ".")
    run_isolated(sys.executable, "-m", *command, cwd=sdist.parent, **variables)
    return next(sdist.parent.glob("*.whl"))


def install_package(requirement: str | Path, environment: Path, with_pip: bool = False) -> Path:
    """Install ``requirement`` and pytest into the new virtual ``environment``. Return its bin directory."""
    run_isolated(
        sys.executable,
        "-m",
        "venv",
        *(() if with_pip else ("--without-pip",)),
        environment,
        cwd=environment.parent,
    )
    python = environment / "bin/python"
    installer = (
        (python, "-m", "pip", "install")
        if with_pip
        else (sys.executable, "-m", "uv", "pip", "install", "--compile-bytecode", "--python", python)
    )
    run_isolated(*installer, requirement, "pytest", cwd=environment)
    return python.parent


def check_orders_example(bin_directory: Path, directory: Path) -> None:
    """Check that the installed package prints the same output for flows/orders as the checkout."""
    shutil.copytree(CHECKOUT / "flows/orders", directory / "orders", ignore=shutil.ignore_patterns(".*"))
    command = ("run", "orders", "--input", "orders/events.jsonl", "--advance", "72h", "--data-dir")
    installed = run_isolated(bin_directory / "streamflow", *command, "installed", cwd=directory)
    _require_condition("order.completed" in installed, "flows/orders completed no order")
    _require_condition(
        installed == run_isolated(sys.executable, "-m", "streamflow", *command, "checkout", cwd=directory),
        "the output of flows/orders differs between the installation and the checkout",
    )
    module_path = run_isolated(
        bin_directory / "python",
        "-c",
        "import streamflow._core.shard.shard as module; print(module.__file__)",
        cwd=directory,
    )
    _require_condition(
        Path(module_path).is_relative_to(bin_directory.parent), f"the engine was imported from {module_path}"
    )


def check_starter(bin_directory: Path, directory: Path, language: str) -> None:
    def run_streamflow(*arguments: str) -> str:
        return run_isolated(bin_directory / "streamflow", *arguments, cwd=directory)

    run_streamflow("init", "--language", language)
    run_streamflow("verify", ".", "--strict")
    _require_condition(run_streamflow("test", ".").count("ok ") >= 2, "too few scenarios ran")
    _require_condition("-->" in run_streamflow("graph", "."), "the Mermaid chart has no arrow")
    _require_condition(
        ElementTree.fromstring(run_streamflow("graph", ".", "--format", "svg")).tag.endswith("svg"), "no SVG"
    )
    events = [json.loads(line) for line in run_streamflow("run", ".", "--input", "events.jsonl").splitlines()]
    _require_condition(
        any(event["type"].endswith((".completed", ".closed")) for event in events), "no run completed"
    )


def check_pytest_plugin(bin_directory: Path, directory: Path) -> None:
    run_isolated(bin_directory / "streamflow", "init", cwd=directory)
    (directory / "tests/test_tickets.py").write_text(_FIXTURE_TEST)
    _require_condition(
        "1 passed" in run_isolated(bin_directory / "pytest", cwd=directory), "the fixture's test did not run"
    )


def _require_condition(condition: bool, message: str) -> None:
    if not condition:
        raise InstallCheckError(message)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m devkit.installs", description=__doc__)
    parser.add_argument("--only", choices=INSTALL_METHODS, action="append", help="install method; repeatable")
    methods = parser.parse_args().only or INSTALL_METHODS
    with tempfile.TemporaryDirectory(prefix="streamflow-installs-") as name:
        directory = Path(name)
        sdist = build_sdist(directory)
        for method in methods:
            print(f"{method}: installing", flush=True)
            source = (
                build_wheel(sdist)
                if method == "wheel"
                else sdist
                if method == "sdist"
                else f"git+{CHECKOUT.as_uri()}"
            )
            bin_directory = install_package(source, directory / method, with_pip=True)
            check_orders_example(bin_directory, Path(tempfile.mkdtemp(dir=directory)))
            check_pytest_plugin(bin_directory, Path(tempfile.mkdtemp(dir=directory)))
            for language in LANGUAGES:
                check_starter(bin_directory, Path(tempfile.mkdtemp(dir=directory)), language)
            print(
                f"{method}: flows/orders, the pytest fixture and {len(LANGUAGES)} starters work", flush=True
            )


if __name__ == "__main__":
    try:
        main()
    except InstallCheckError as failure:
        sys.exit(str(failure))
