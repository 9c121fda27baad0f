"""Locates the programs that the deployment, monitoring and packaging tests run.

A program on PATH takes precedence. `python -m devkit.tools` downloads the others to the cache directory; it
installs nothing system-wide.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from devkit.cache import get_cached_directory
from devkit.commands import ToolUnavailableError, require_program, run_command


class ToolSource(NamedTuple):
    """A cache entry whose ``install`` function puts one or more programs in its usr/bin directory."""

    name: str
    cache_key: str
    install: Callable[[Path], None]


def _make_conda_source(name: str, *packages: str) -> ToolSource:
    def install_packages(directory: Path) -> None:
        options = ["--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
        run_command(
            require_program("micromamba"), "create", *options, "--prefix", directory / "usr", *packages
        )

    return ToolSource(name, str(packages), install_packages)


def _extract_prometheus(directory: Path) -> None:
    apt = require_program("apt-get")
    try:
        run_command(apt, "download", "prometheus", cwd=directory)
    except RuntimeError:  # The apt package lists are empty on a new machine.
        run_command(apt, "update")
        run_command(apt, "download", "prometheus", cwd=directory)
    [package] = directory.glob("*.deb")
    run_command(require_program("dpkg-deb"), "--extract", package, directory)
    package.unlink()


_KUBERNETES = _make_conda_source(
    "kubernetes", "kubernetes-helm=4.2", "kubernetes-server=1.34", "etcd", "docker-compose"
)
_SOURCES = {
    **dict.fromkeys(("helm", "kube-apiserver", "etcd", "docker-compose"), _KUBERNETES),
    **dict.fromkeys(("prometheus", "promtool"), ToolSource("prometheus", "debian", _extract_prometheus)),
    "python3.14": _make_conda_source("python3.14", "python=3.14"),
}


def find_tool(program: str, *, fetch: bool = False) -> str:
    """Return the path of `program`. Raises `ToolUnavailableError` if it is missing and `fetch` is false."""
    if path := shutil.which(program):
        return path

    def raise_unavailable(_: Path) -> None:
        raise ToolUnavailableError(f"`{program}` is not on PATH; `python -m devkit.tools` fetches it")

    source = _SOURCES[program]
    directory = get_cached_directory(
        source.name, source.cache_key, source.install if fetch else raise_unavailable
    )
    return str(directory / "usr/bin" / program)


def main() -> None:
    try:
        for program in _SOURCES:
            print(find_tool(program, fetch=True))
    except (ToolUnavailableError, RuntimeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
