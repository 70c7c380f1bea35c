#!/usr/bin/env python3
"""Prints a public header as Doxygen should read it, with every line where it was."""

import re
import sys
from pathlib import Path

MACRO = re.compile(r"^#define (skf_\w+)\(\.\.\.\)", re.MULTILINE)
SHARED_COMMENT = re.compile(r"^( +(?:const )?\w+ )([^;(/\n]+,[^;(/\n]+); */\*\*<(.*)\*/$", re.MULTILINE)


def describe_macro(match: re.Match[str]) -> str:
    """Gives `skf_f(...)` the arguments and the description of the function that it wraps, and links to both."""
    name, header = match[1], match.string
    wrapped = re.search(rf"\b({name.rstrip('_')}_with|{name}_with)\(([^()]*(?:\([^()]*\)[^()]*)*)\);", header)
    if not wrapped:
        return match[0]
    *parameters, options = re.sub(r"\(\*(\w+)\)\([^()]*\)", r"\1", wrapped[2]).split(",")
    names = [re.findall(r"\w+", parameter)[-1] for parameter in parameters]
    struct = options.split()[1]
    text = f"@brief {wrapped[1]}(), with the fields of {struct} by name. @details @copydoc {wrapped[1]}"
    return f"/** {text} */ #define {name}({', '.join([*names, '...'])})"


def split_fields(match: re.Match[str]) -> str:
    """Doxygen would give the comment of `int a, b; /**< ... */` to one of them."""
    return " ".join(f"/**{match[3]}*/ {match[1]}{field};" for field in match[2].split(","))


def main() -> None:
    text = Path(sys.argv[1]).read_text()
    text = text.replace("    SKF__HEADER;", "")
    text = SHARED_COMMENT.sub(split_fields, text)
    sys.stdout.write(MACRO.sub(describe_macro, text))


if __name__ == "__main__":
    main()
