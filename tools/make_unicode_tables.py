"""Writes data/text/tokenizer/unicode_tables.h: where the `tokenizers` library's Unicode differs from a system's.

That library's parts follow Unicode 8 to 17, so each is asked about every character. A system's version may be any from
that of `unicodedata` (14, in Python 3.11) to that of `regex`, and the tables correct for both ends.
"""

import textwrap
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import regex
import tokenizers
from tokenizers import normalizers, pre_tokenizers

TARGET = Path(__file__).resolve().parents[1] / "data/text/tokenizer/unicode_tables.h"
# The C code decides ASCII by itself, and the other planes are empty or private.
CHARACTERS = [chr(c) for c in (*range(0x80, 0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000))]
EVERYTHING = "".join(CHARACTERS)


def newest(character_class: str) -> set[str]:
    return set(regex.findall(character_class, EVERYTHING))


def oldest(*categories: str) -> set[str]:
    return {c for c in CHARACTERS if unicodedata.category(c).startswith(categories)}


def normalized(normalizer: normalizers.Normalizer, before: str = "") -> dict[str, str]:
    lines = normalizer.normalize_str("\n".join(before + c for c in CHARACTERS)).split("\n")
    return dict(zip(CHARACTERS, lines, strict=True))


def isolated(splitter: pre_tokenizers.PreTokenizer) -> set[str]:
    texts = ("aa" + "aa".join(CHARACTERS[at : at + 64]) + "aa" for at in range(0, len(CHARACTERS), 64))
    return {word for text in texts for word, _ in splitter.pre_tokenize_str(text) if len(word) == 1}


def word_characters() -> set[str]:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.add_tokens([tokenizers.AddedToken("@", single_word=True)])
    found = tokenizer.encode_batch(["@" + c for c in CHARACTERS])
    return {c for c, encoding in zip(CHARACTERS, found, strict=True) if not encoding.ids}


def array(kind: str, name: str, rows: Iterable[Iterable[int]]) -> str:
    items = " ".join("{" + ",~".join(f"{number:#x}" for number in row) + "}," for row in rows)
    lines = textwrap.fill(items, 120, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    return f"static const {kind} {name}[] = {{\n{lines.replace('~', ' ')}\n}};\n"


def ranges(name: str, needed: set[str], forbidden: set[str]) -> str:
    """The fewest ranges that hold all of one set and none of the other."""
    rows: list[list[int]] = []
    may_grow = False
    for c in CHARACTERS:
        if c in needed:
            rows[len(rows) - may_grow :] = [[rows[-1][0] if may_grow else ord(c), ord(c)]]
        may_grow = (may_grow or c in needed) and c not in forbidden
    return array("skf__code_range", name, rows or [[0, 0]])


def corrections(name: str, theirs: set[str], *categories: str) -> str:
    old, new = oldest(*categories), newest("[" + "".join(rf"\p{{{one}}}" for one in categories) + "]")
    more = ranges(f"more_{name}", theirs - (old & new), set(CHARACTERS) - theirs)
    return more + ranges(f"fewer_{name}", (old | new) - theirs, theirs)


def main() -> None:
    def bert(clean: bool = False, strip: bool = False) -> normalizers.Normalizer:
        return normalizers.BertNormalizer(clean, handle_chinese_chars=False, strip_accents=strip, lowercase=False)

    controls = {c for c in CHARACTERS if not bert(clean=True).normalize_str(c)}
    marks = {c for c, rest in normalized(bert(strip=True)).items() if not rest}
    # U+0345 has the highest combining class, so every other mark moves in front of it.
    active = {c for c, text in normalized(normalizers.NFKD(), "\u0345").items() if text != "\u0345" + c} | {"\u0345"}
    lower = normalized(normalizers.Lowercase())
    tables = [
        corrections("controls", controls, "Cc", "Cf", "Co"),
        corrections("punctuation", isolated(pre_tokenizers.Punctuation()), "P"),
        corrections("marks", marks, "Mn"),
        corrections("numbers", isolated(pre_tokenizers.Digits(individual_digits=True)), "N"),
        corrections("word_parts", word_characters(), "L", "M", "Nd", "Nl", "Pc"),
        ranges("never_normalized", newest(r"[\P{ccc=0}\P{dt=none}]") - active, active),
        array("skf__case_pair", "more_lower_case", [(ord(c), ord(to)) for c, to in lower.items() if to != c.lower()]),
    ]
    for name, category in ("letters", "L"), ("numbers", "N"):
        others = set(normalizers.Replace(tokenizers.Regex(rf"\p{{{category}}}"), "").normalize_str(EVERYTHING))
        tables.append(ranges(f"more_regex_{name}", set(CHARACTERS) - others - oldest(category), others))
    TARGET.write_text(
        f"/* Corrections to Unicode's classes, written by tools/{Path(__file__).name} from tokenizers "
        f"{tokenizers.__version__}. */\n"
        "#ifndef SKF_DATA_TEXT_TOKENIZER_UNICODE_TABLES_H\n#define SKF_DATA_TEXT_TOKENIZER_UNICODE_TABLES_H\n\n"
        '#include "data/text/tokenizer/unicode.h"\n\n'
        f"/* clang-format off */\n{''.join(tables)}/* clang-format on */\n\n#endif\n"
    )


if __name__ == "__main__":
    main()
