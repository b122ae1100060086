"""The tokens that are matched whole, from the four files that may declare them."""

from typing import Any

from iree.jax.models.lm.source import Source, read_json, reading
from iree.jax.models.lm.tokenizer import Tokenizer

# A token's `content` and its flags.
_Token = dict[str, Any]

# In the order in which transformers numbers those that are new.
ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
LISTS = ("extra_special_tokens", "additional_special_tokens")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def settle(
    source: Source, bare: str, own: list[_Token], settings: dict[str, Any]
) -> dict[str, Any]:
    """The `settings` of a tokenizer_config.json, with every token in `added_tokens_decoder`.

    `own` are the added tokens of tokenizer.json, and `bare` is that file's text without them.
    """
    numbered = {token["id"]: _token(token) for token in own}
    # The two older files count only in the absence of this field.
    if (decoder := settings.get("added_tokens_decoder")) is not None:
        numbered |= {int(index): _token(token) for index, token in decoder.items()}
        special = _special_tokens(settings)
    else:
        mapped = read_json(source.find("special_tokens_map.json"))
        lists = {
            key: settings[key] + mapped[key]
            for key in LISTS
            if isinstance(settings.get(key), list) and isinstance(mapped.get(key), list)
        }
        settings = settings | mapped | lists
        special = _special_tokens(settings)
        numbered = _read_older_file(source, special) | numbered

    tokens = {token["content"]: token for _, token in sorted(numbered.items())}
    tokens |= {token["content"]: token for token in special if token["content"] not in tokens}
    tokens.pop("", None)
    # The declared numbers give only the order: a new token takes the next that is free.
    tokenizer = Tokenizer(bare, tokens.values())
    by_number = {tokenizer.number_of(text): token for text, token in tokens.items()}
    decoder = {str(number): token for number, token in sorted(by_number.items())}
    return settings | _by_text(settings) | {"added_tokens_decoder": decoder}


def _read_older_file(source: Source, special: list[_Token]) -> dict[int, _Token]:
    path, texts = source.find("added_tokens.json"), {token["content"] for token in special}
    with reading(path):
        return {int(i): _token(text, special=text in texts) for text, i in read_json(path).items()}


def _special_tokens(settings: dict[str, Any]) -> list[_Token]:
    found = [settings[key] for key in _named(settings)]
    for key in LISTS:
        listed = settings.get(key) or []
        if not isinstance(listed, list | dict):
            raise ValueError(f"{key} is {listed!r}, expected a list of tokens")
        found += listed.values() if isinstance(listed, dict) else listed
    return [_token(token, special=True) for token in found]


def _named(settings: dict[str, Any]) -> list[str]:
    """The settings that each hold one special token. A model may add its own to the roles."""
    others = [
        key
        for key, value in settings.items()
        if key.endswith("_token") and key not in ROLES and isinstance(value, str | dict)
    ]
    return [key for key in (*ROLES, *others) if settings.get(key)]


def _by_text(settings: dict[str, Any]) -> dict[str, Any]:
    """The special tokens without their flags, which `added_tokens_decoder` holds."""
    named = {key: _token(settings[key])["content"] for key in _named(settings)}
    lists = [key for key in LISTS if isinstance(settings.get(key), list)]
    return named | {key: [_token(token)["content"] for token in settings[key]] for key in lists}


def _token(given: Any, *, special: bool = False) -> _Token:
    fields = given if isinstance(given, dict) else {"content": given}
    if not isinstance(fields.get("content"), str):
        raise ValueError(f"{given!r} is not a token")
    special = special or fields.get("special", False)
    usual = dict.fromkeys(_FLAGS, False) | {"normalized": not special}
    flags = {name: fields.get(name, usual[name]) for name in _FLAGS}
    return {"content": fields["content"], **flags, "special": special}
