"""How the message of a program's check travels inside the assertion that IREE fails with."""

import json

_MARK = "a check failed: "


def assertion(message: str) -> str:
    """As JSON, any text is one line of ASCII with a clear end."""
    return _MARK + json.dumps(message)


def message_in(text: str) -> str | None:
    """The message, if `text` holds a check's assertion."""
    _, found, rest = text.partition(f'{_MARK}"')
    return str(json.JSONDecoder().raw_decode(f'"{rest}')[0]) if found else None
