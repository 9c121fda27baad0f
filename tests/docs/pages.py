"""Parses the code blocks of a manual page and runs them as one shell script.

The tags after a block's language determine how the block is checked:

| Language or tag | Check |
|---|---|
| ``sh``, ``python`` | Run, in order, in one shell for the page. Python that defines tests is run by pytest. |
| ``file=PATH`` | Written to PATH, for the blocks that follow |
| ``yaml``, ``xml`` | Verified. A first line such as ``# nodes.yaml``, or else the keys, give the file name. |
| ``excerpt``, ``json`` | Parsed |
| ``text`` | Sample output, which must not contain a command |
| ``slow`` | Run by itself in a copy of the checkout, by test_slow.py |
| ``docker``, ``cluster`` | Not run |

``localhost:9092`` is replaced by a dedicated broker, and other ports by free ports. A command that must fail
begins with ``!``. A job left in the background is stopped at the end, and must not have failed.
"""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BROKER = "localhost:9092"
SEPARATE_TAGS = {"docker", "cluster", "slow"}
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1``` *$", re.MULTILINE)
_PORT = re.compile(r"(?:(?<=:)|(?<=--http )|(?<=--monitor ))(?!9092)[89]\d{3}\b")
_STOP_JOBS_SCRIPT = """
for job in "${started[@]}"; do
    kill "$job" 2>/dev/null || true
    wait "$job" || [[ $? =~ ^(127|143)$ ]]
done
"""


@dataclass
class Block:
    line: int
    language: str
    tags: list[str]
    text: str

    @property
    def file(self):
        return next((tag.removeprefix("file=") for tag in self.tags if tag.startswith("file=")), None)

    @property
    def is_executed(self):
        is_runnable = self.language in ("sh", "python") and "excerpt" not in self.tags
        return bool(is_runnable or self.file) and not SEPARATE_TAGS & set(self.tags)


def parse_blocks(text):
    blocks = []
    for fence in FENCE.finditer(text):
        language, *tags = fence[2].split() or [""]
        blocks.append(
            Block(text.count("\n", 0, fence.start()) + 1, language, tags, textwrap.dedent(fence[3]))
        )
    return blocks


def build_script(blocks, broker=BROKER):
    parts = ["set -euo pipefail", "started=()"]
    for block in (block for block in blocks if block.is_executed):
        parts.append(f"echo '--- the block at line {block.line}' >&2")
        if block.language == "sh" and not block.file:
            # `set -e` ignores the status of a negated command, so the negation is rewritten as a condition.
            text = re.sub(r"(?m)^! ((?:.*\\\n)*.*)", r"if { \1\n}; then false; fi", block.text)
            parts.append(re.sub(r"(?m)(?<= &)( +#.*)?$", " started+=($!)", text))
            continue
        path = shlex.quote(block.file or f"example_{block.line}.py")
        parts.append(
            f"mkdir -p \"$(dirname {path})\"\ncat > {path} <<'END OF BLOCK'\n{block.text}END OF BLOCK"
        )
        if block.language == "python" and re.search(r"(?m)^def test_", block.text):
            parts.append(f"pytest -q -p streamflow.testing.plugin {path}")
        elif not block.file:
            parts.append(f"python {path}")
    return _substitute_free_ports("\n".join([*parts, _STOP_JOBS_SCRIPT])).replace(BROKER, broker)


def run_blocks(blocks, directory, broker=BROKER, timeout_s=120):
    """Runs ``blocks`` in ``directory`` and returns the exit code and the combined output."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("STREAMFLOW_", "PYTEST_"))
    }
    variables |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
    with (directory / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-c", build_script(blocks, broker)],
            cwd=directory,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with suppress(subprocess.TimeoutExpired):
        shell.wait(timeout_s)
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    return shell.wait(), (directory / "output").read_text(errors="replace")


def _substitute_free_ports(script):
    with ExitStack() as stack:
        free_ports = {
            port: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for port in set(_PORT.findall(script))
        }
    return _PORT.sub(lambda match: str(free_ports[match[0]]), script)
