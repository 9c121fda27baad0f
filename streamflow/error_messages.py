"""Run-time error messages whose text depends on the format of the running version.

A message that reaches a flow's outputs or state is covered by the journal's digests, so its text is fixed for each
format. An ``ErrorMessage`` keeps its template and arguments until ``render_message`` turns it into data. No text is
ever parsed, so an argument may contain anything, and a message that is already data is never changed.
"""

from __future__ import annotations

from typing import Self

from streamflow.format_1_messages import FORMAT_1_TEMPLATES


class ErrorMessage(str):
    """The text of ``template`` in the newest format. ``template`` has the syntax of ``str.format``.

    An argument may itself be an ``ErrorMessage``. Any string operation returns a plain ``str``, which has the same
    text in every format, so add a prefix or suffix with another ``ErrorMessage``.
    """

    template: str
    arguments: dict[str, object]

    def __new__(cls, template: str, /, **arguments: object) -> Self:
        message = super().__new__(cls, template.format_map(arguments))
        message.template = template
        message.arguments = arguments
        return message


def get_template(template: str, version_format: int) -> str:
    """Returns the template that replaces ``template`` in ``version_format``."""
    return FORMAT_1_TEMPLATES.get(template, template) if version_format == 1 else template


def get_message(error: BaseException) -> str:
    """Returns ``str(error)``, as an ``ErrorMessage`` if ``error`` was created with one."""
    return error.args[0] if error.args and isinstance(error.args[0], ErrorMessage) else str(error)


def render_message(message: str, version_format: int) -> str:
    """Returns the text of ``message`` in ``version_format``, as a plain ``str``."""
    if not isinstance(message, ErrorMessage):
        return message
    arguments = {
        name: render_message(value, version_format) if isinstance(value, str) else value
        for name, value in message.arguments.items()
    }
    return get_template(message.template, version_format).format_map(arguments)
