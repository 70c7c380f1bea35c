"""every_option.py INCLUDE: prints a program, in C that is also C++20, which shows what each options macro passes on.

It calls every macro without options, and sets every field of every struct, last field first, to zero and to other
values.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path

MACRO = re.compile(r"#define (skf_\w+)\(\.\.\.\)[\s\\]+SKF__CALL(\d)\((\w+), (\w+),")
STRUCT = re.compile(r"SKF__HEADER;([^}]*)\} (\w+);")
PARTS = {"skf_tensor": [".id"], "skf_dims": [".rank", ".dim[0]", ".dim[1]"]}
PARTS["skf_field"] = [".dtype", *(".shape" + part for part in PARTS["skf_dims"])]
NUMBER = re.compile(r"double|char|bool|size_t|u?int\d+_t")


@dataclass
class Field:
    type: str
    name: str
    lengths: list[int]

    def elements(self) -> Iterator[str]:
        for index in product(*map(range, self.lengths)):
            yield self.name + "".join(f"[{i}]" for i in index)

    def value(self, number: int) -> str:
        if self.type == "pointer":
            return f"(__typeof__(sample.{self.name}))(uintptr_t){number}"
        if self.type == "skf_tensor":
            return f"tensor({number})"
        if self.type == "skf_dims":
            return f"SKF_DIMS({number}, size({number}))"
        if self.type == "skf_field":
            return f"{{SKF_DIMS({number}, size({number})), (skf_dtype){number % 2}}}"
        return f"size({number})" if NUMBER.fullmatch(self.type) else f"({self.type}){min(number, 1)}"

    def braced(self, numbers: Iterator[int], depth: int = 0) -> str:
        if depth == len(self.lengths):
            return self.value(next(numbers))
        return "{" + ", ".join(self.braced(numbers, depth + 1) for _ in range(self.lengths[depth])) + "}"


def fields_of(body: str) -> Iterator[Field]:
    for declaration in body.split(";")[:-1]:
        if function := re.search(r"\(\*(\w+)\)", declaration):
            yield Field("pointer", function[1], [])
            continue
        for declarator in declaration.split(","):
            lengths = [int(length) for length in re.findall(r"\[(\d+)\]", declarator)]
            name = re.findall(r"\w+", declarator.split("[")[0])[-1]
            yield Field("pointer" if "*" in declarator else declaration.split()[0], name, lengths)


def printer(struct: str, fields: list[Field]) -> Iterator[str]:
    yield f"static void show_{struct}(const char *label, const {struct} *o)\n{{"
    yield '    printf("\\n%s: %u %u", label, o->reserved, o->struct_size);'
    for field in fields:
        for element, part in product(field.elements(), PARTS.get(field.type, [""])):
            yield f'    show("{element}{part}", &o->{element}{part}, sizeof o->{element}{part});'
    yield "}"


def calls(macro: str, arguments: list[str], fields: list[Field]) -> Iterator[str]:
    for numbers in (count(0, 0), count(1)):
        whole = [f".{field.name} = {field.braced(numbers)}" for field in reversed(fields)]
        yield f"    {macro}({', '.join(arguments + whole)});"
        if any(field.lengths for field in fields):
            arrays = [(field, element) for field in fields if field.lengths for element in field.elements()]
            single = [f".{element} = {field.value(next(numbers))}" for field, element in reversed(arrays)]
            yield f"    {macro}({', '.join(arguments + single)});"


def main() -> None:
    text = "".join(path.read_text() for path in sorted(Path(sys.argv[1]).glob("skiff/*.h")))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    structs = {name: list(fields_of(body)) for body, name in STRUCT.findall(text)}
    macros = [(macro, int(arity), function, struct) for macro, arity, function, struct in MACRO.findall(text)]
    # The one struct whose macro also tells the type of a pointer.
    macros.append(("skf_wrap", 2, "skf__wrap_typed", "skf_wrap_options"))
    if untested := structs.keys() - {struct for *_, struct in macros}:
        sys.exit(f"every_option.py: found no macro for {', '.join(sorted(untested))}")

    lines = ['#include "show.h"']
    for struct, fields in structs.items():
        lines += printer(struct, fields)
    lines.append("int main(void)\n{")
    for macro, arity, function, struct in macros:
        parameters = [f"a{i}" for i in range(arity + (macro == "skf_wrap"))]
        arguments = ['""'] * arity
        used = "".join(f"(void)({parameter}), " for parameter in parameters)
        lines.append(f"#undef {function}")
        lines.append(f'#define {function}({", ".join([*parameters, "o"])}) ({used}show_{struct}("{macro}", o))')
        lines.append(f"    {macro}({', '.join(arguments)});")
        if fields := structs.pop(struct, []):
            lines += [f"    {{ __attribute__((unused)) {struct} sample;", *calls(macro, arguments, fields), "    }"]
    print("\n".join([*lines, "}"]))


if __name__ == "__main__":
    main()
