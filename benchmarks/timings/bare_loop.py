"""A baseline for the counter app of cases.py: a loop over a file with orjson and a dict, without persistence."""

import sys

import orjson


def main() -> None:
    totals: dict[str, int] = {}
    with open(sys.argv[1], "rb") as lines, open(sys.stdout.fileno(), "wb") as out:
        for line in lines:
            event = orjson.loads(line)
            key = event["key"]
            n = event["data"]["n"]
            if n >= 0:
                totals[key] = total = totals.get(key, 0) + n
                counted = {"type": "counted", "key": key, "data": {"total": total}}
                out.write(orjson.dumps(counted, option=orjson.OPT_APPEND_NEWLINE))


if __name__ == "__main__":
    main()
