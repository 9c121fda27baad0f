"""A starter app for each language. The subdirectories of this package are templates and are never imported."""

from __future__ import annotations

from pathlib import Path

from streamflow import schemas
from streamflow.config.settings_loader import derive_app_name
from streamflow.errors import StreamflowError

_SETTINGS_TEMPLATE = """\
# The prefix of the app's internal topics, and the name of its consumer group.
name: "{name}"

# Without a broker, the app runs on the embedded log, in .streamflow/.
# kafka:
#   bootstrap: localhost:9092
"""


def create_app(directory: Path, language: str) -> list[str]:
    """Copy the starter for ``language`` to ``directory``, and return the relative paths of its files.

    Raises ``StreamflowError``, without writing anything, if one of the files already exists.
    """
    source = Path(__file__).parent / language
    files = {
        source_file.relative_to(source).as_posix(): source_file.read_text(encoding="utf-8")
        for source_file in sorted(source.rglob("*"))
        if source_file.is_file() and "__pycache__" not in source_file.parts
    }
    files["streamflow.yaml"] = _SETTINGS_TEMPLATE.format(name=derive_app_name(directory.resolve()))
    kinds = {path: kind for path in files if (kind := schemas.get_file_kind(path))}
    for path, kind in kinds.items():
        schema_path = f"{'../' * path.count('/')}{schemas.get_schema_path(kind)}"
        files[path] = f"# yaml-language-server: $schema={schema_path}\n{files[path]}"
    if existing_files := [
        path for path in files if (directory / path).exists() or (directory / path).is_symlink()
    ]:
        raise StreamflowError(
            f"{directory} already contains {', '.join(existing_files)}: specify an empty or new directory"
        )
    if not (directory / ".gitignore").exists():
        files[".gitignore"] = ".streamflow/\n__pycache__/\n"
    for path, content in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(content, encoding="utf-8")
    schemas.write_schemas(directory, set(kinds.values()))
    return list(files)
