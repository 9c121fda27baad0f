"""Validation and default values of the named types in types.yaml."""

import pytest

FILES = {
    "types": "types: {Address: {city: text, floor: integer}, Person: {name: text, homes: [Address]}}",
    "events": "go: {home: Address, owner: Person, n: integer}",
    "entities": "e: {home: Address}",
}
BODY = """
    data_accumulation: {writes: [home]}
    emit: {event: out, fields: {city: entity.home.city, floor: entity.home.floor, given: has(entity.home.city)}}
"""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"home": {"ctiy": "Oslo"}}, "`ctiy` - at `$.home`"),
        ({"owner": {"homes": [{}, {"town": "Oslo"}]}}, "`town` - at `$.owner.homes[1]`"),
        ({"home": {"floor": "2"}}, "at `$.home.floor`"),
    ],
)
def test_invalid_field_of_named_type_is_rejected(start_handler, data, cause):
    driver = start_handler(BODY, **FILES)
    assert driver.send("go", "k", data) == []
    (letter,) = driver.dead_letters
    assert (letter.reason, cause in letter.message) == ("invalid_payload", True), letter.message


def test_omitted_field_of_named_type_returns_default(start_handler):
    driver = start_handler(BODY, **FILES)
    (event,) = driver.send("go", "k", {"home": {"floor": 2}})
    assert event.data == {"city": "", "floor": 2, "given": False}
    driver.restart(checkpoint=True)
    assert driver.state("k")["fields"] == {"home": {"floor": 2}}
