"""Makes users' text into identifiers, comments and strings of C and C++."""

import re
import unicodedata
from collections.abc import Iterable

# Keywords of both languages, and what common headers and compilers define in lower case.
_RESERVED = frozenset(
    """
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class compl
    complex concept const const_cast consteval constexpr constinit continue co_await co_return
    co_yield decltype default delete do double dynamic_cast else enum errno explicit export extern
    false far float for friend goto h_errno i386 if imaginary inline int interface linux long
    math_errhandling mutable namespace near new noexcept noreturn not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof small static static_assert static_cast stderr stdin stdout struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned
    using virtual void volatile while xor xor_eq
    """.split()  # noqa: SIM905
)
# With `_t`, these are types of C's and POSIX's headers.
_TYPE_STEMS = re.compile(
    r"u?int(_least|_fast)?\d+|u?int(max|ptr)|char\d+|l*div|s?size|[gpu]?id|max_align|ptrdiff|wchar"
    r"|blkcnt|clock|dev|double|error|float|fpos|ino|key|locale|mode|off|pthread|register|stack"
    r"|time|timer|cnd|mtx|thrd|tss"
)
_LONGEST = 80
_LONGEST_STRING = 4095


class Scope:
    """Hands out distinct identifiers that begin with `prefix`."""

    def __init__(self, prefix: str = "", taken: Iterable[str] = ()) -> None:
        self._prefix, self._taken = prefix, set(taken)

    def claim(self, text: str) -> str:
        wanted = self._prefix + words(text)
        if not self._prefix:
            # Macros are mostly in upper case.
            wanted = wanted.lower()
            if not wanted[0].isalpha() or wanted in _RESERVED or wanted.endswith("_t"):
                wanted = f"the_{wanted}" + "_value" * wanted.endswith("_t")
        name, count = wanted, 1
        while name in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name

    def claim_together(self, stem: str, *patterns: str) -> list[str]:
        """An identifier for each pattern, all of which have one word in place of `{}`."""
        word, count = stem, 1
        while self._taken & set(found := [self._prefix + x.format(word) for x in patterns]):
            count += 1
            word = f"{stem}_{count}"
        self._taken.update(found)
        return found


def library(stem: str) -> str:
    """The prefix of all that a library declares."""
    name = words(stem)
    return f"model_{name}" if not name[0].isalpha() or _TYPE_STEMS.fullmatch(name) else name


def comment(text: str) -> str:
    """Printable ASCII that neither ends a comment, nor opens one, nor joins lines."""
    printable = re.sub(r"[^ -~]|\\", lambda found: f"<U+{ord(found[0]):04X}>", text)
    return re.sub(r"(?<=[*/])(?=[*/])|(?<=\?)(?=\?)", " ", printable)


def encoded(text: str) -> bytes:
    """UTF-8 without NUL, cut to the longest string that every C compiler takes."""
    data = text.replace("\0", "\\0").encode(errors="backslashreplace")
    return data[:_LONGEST_STRING].decode(errors="ignore").encode()


def string(text: str) -> str:
    data = encoded(text).decode("latin-1")
    return '"' + re.sub(r'[^ -~]|["\\?]', lambda found: f"\\{ord(found[0]):03o}", data) + '"'


def words(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[A-Za-z0-9]+", plain))[:_LONGEST].rstrip("_") or "unnamed"
