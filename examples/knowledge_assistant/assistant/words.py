"""What counts as the same word, for keyword search and for checking a claim."""

import unicodedata

import regex
import Stemmer  # type: ignore[import-not-found, unused-ignore]

STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        """a an and are as at be but by can do does for from has have how i if in into is it its
        me my of on or our s such that the their then there these they this to us was we what
        when which will with yes you your""",
    )
)


def key_words(text: str) -> list[str]:
    # The standard `re` would split Bengali words at every vowel sign.
    words = regex.findall(r"\w+", unicodedata.normalize("NFKC", text).lower())
    stems: list[str] = Stemmer.Stemmer("english").stemWords(
        [word for word in words if word not in STOP_WORDS]
    )
    return stems
