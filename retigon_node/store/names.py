"""The words that a name is filed under, and that a search asks for. Changing them needs a migration."""

import re
import unicodedata

from anyascii import anyascii

MAX_NAME, MAX_WORD, MAX_TERMS = 200, 64, 8

# Han and Hangul are written without spaces, and many characters share one romanisation: each is a word.
_CHARACTER = "\u3005\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
_KANA = re.compile("[\u3041-\u30ff]")
_WORD = re.compile(f"[{_CHARACTER}]|[a-z0-9]+")
_OTHER_SCRIPT = re.compile(f"[^\0-\x7f{_CHARACTER}]+")
_APOSTROPHE = re.compile("['`]")


def _folded(text: str) -> str:
    """In lower-case ASCII, but for Han and Hangul."""
    if not (text := text[:MAX_NAME]).isascii():
        composed = unicodedata.normalize("NFKC", text.replace("´", "'")).casefold()
        unmarked = "".join(c for c in composed if unicodedata.category(c) != "Mn")
        text = _OTHER_SCRIPT.sub(lambda run: anyascii(run[0]), unmarked)
    return text.lower()


def terms(typed: str) -> list[str]:
    """A name matches if each of these starts one of its `words`."""
    found = _WORD.findall(_APOSTROPHE.sub("", _folded(typed)))
    return list(dict.fromkeys(term[:MAX_WORD] for term in found))[:MAX_TERMS]


def words(name: str) -> set[str]:
    """Of a DICOM person name, in all its groups. O'Brien and van Dyk are also filed as single words."""
    found = set()
    for group in name[:MAX_NAME].split("="):
        components = _folded(group).split("^")
        for component in components:
            parts = _WORD.findall(component)
            found |= {*parts, *_WORD.findall(_APOSTROPHE.sub("", component)), *_WORD.findall("".join(parts))}
        if _KANA.search(unicodedata.normalize("NFKC", group)):
            found |= set(_WORD.findall("".join(_WORD.findall("".join(components)))))
    return {word[:MAX_WORD] for word in found}
