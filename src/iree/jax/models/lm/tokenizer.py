"""Turns text into tokens and back, with either major release of the tokenizers library."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tokenizers

import iree.jax as ij

# What the library writes for bytes that are not, or not yet, a character.
_BROKEN = "\ufffd"


class Tokenizer:
    """The tokenizer of a tokenizer.json's text, with the `added` tokens. It never pads or cuts."""

    def __init__(self, text: str, added: Iterable[Mapping[str, Any]] = ()) -> None:
        loaded: Any = _parsed(text)
        loaded.add_tokens([tokenizers.AddedToken(**token) for token in added])
        # transformers 5 needs a release before 1.0, which has no step of compiling.
        if hasattr(loaded, "compile"):
            loaded.padding = loaded.truncation = None
            loaded = loaded.compile()
        else:
            loaded.no_padding()
            loaded.no_truncation()
        self._library = loaded

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self._library.encode(text, add_special_tokens=add_special_tokens).ids)

    def number_of(self, token: str) -> int:
        if (number := self._library.token_to_id(token)) is None:
            raise ValueError(f"{token!r} is not a token")
        return int(number)

    def pieces(self, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
        """The text that each token adds. A character of several tokens comes with its last.

        The tokens `before` are needed because a decoder may drop a text's first space.
        """
        waiting: list[int] = []
        for token in tokens:
            if waiting:
                yield ""
            waiting.append(token)
            if not (text := self._text_after(before, waiting)).endswith(_BROKEN):
                yield text
                before, waiting = waiting, []
        if waiting:
            yield text

    def _text_after(self, before: Sequence[int], tokens: list[int]) -> str:
        start, whole = self._decode(before), self._decode([*before, *tokens])
        # One stray byte makes the library garble all the byte tokens in a row with it.
        return whole[len(start) :] if whole.startswith(start) else self._decode(tokens)

    def _decode(self, tokens: Sequence[int]) -> str:
        return str(self._library.decode(tokens, skip_special_tokens=False))


def _parsed(text: str) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # It raises plain Exception.
        if "Unknown tokenizer version" in str(error):
            raise ij.ArtifactError(
                f"The tokenizer's file has version {json.loads(text)['version']}, which tokenizers "
                f"{tokenizers.__version__} cannot read. Run: pip install --upgrade tokenizers"
            ) from None
        raise
