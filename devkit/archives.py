"""Writes the sample archives of stored data that the compatibility tests open."""

import io
import tarfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def write_archive(directory: Path, archive_path: Path) -> None:
    """Archive the files in ``directory`` without their metadata. Exits if a file contains a local path."""
    with tarfile.open(archive_path, "w:xz") as archive:
        for path in sorted(directory.rglob("*")):
            # Skip RocksDB's info log and Python's bytecode caches, which contain absolute paths.
            if not path.is_file() or path.name.startswith("LOG") or path.suffix == ".pyc":
                continue
            content = path.read_bytes()
            if any(str(local_path).encode() in content for local_path in (directory, CHECKOUT)):
                raise SystemExit(f"sample file {path.name} contains an absolute path of this machine")
            member = tarfile.TarInfo(path.relative_to(directory).as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
