"""The intermediate representation that every language is lowered to and that the engine executes."""
