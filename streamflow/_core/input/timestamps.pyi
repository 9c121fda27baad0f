MIN_TIME_MS: int
MAX_TIME_MS: int

def parse_timestamp(text: str, /) -> int: ...
