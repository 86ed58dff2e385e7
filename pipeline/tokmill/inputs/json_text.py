"""This module parses the JSON that users' files hold, for every reader of it."""

import json
from typing import Any

import msgspec

# This gives what `parse_json` does, or else raises a ValueError or a RecursionError.
parse_strictly = msgspec.json.Decoder().decode


def parse_json(data: str | bytes | memoryview) -> Any:
    """Return the value of JSON text, which may have NaN, Infinity or half a surrogate pair.

    Half a pair becomes U+FFFD, so every string in the value can be encoded. The message of a
    ValueError lacks its subject, as in "is not valid JSON", so that the caller can supply one.
    """
    try:
        try:
            return parse_strictly(data)
        except ValueError:
            # msgspec refuses those three, which real logs have. The standard parser takes them,
            # but it needs two to four times as long, so it gets only what msgspec has refused.
            return _parse_leniently(data)
    except UnicodeDecodeError as error:
        raise ValueError(f"is not valid UTF-8 (at byte {error.start + 1})") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON ({error.msg}: character {error.pos + 1})") from None
    except ValueError as error:  # Python limits the digits of a number
        raise ValueError(f"is not valid JSON ({error})") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def _parse_leniently(data: str | bytes | memoryview) -> Any:
    text = _replace_lone_surrogates(data) if isinstance(data, str) else str(data, "utf-8-sig")
    value = json.loads(text)
    if "\\ud" not in text and "\\uD" not in text:  # the escape of a surrogate starts so
        return value
    unescaped = json.dumps(value, ensure_ascii=False)
    return json.loads(_replace_lone_surrogates(unescaped))


def _replace_lone_surrogates(text: str) -> str:
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
