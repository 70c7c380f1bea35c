"""Compares the public interface with its committed record, or updates that record.

The record has one fact on each line: a kind, a name, and what a compiled program relies on. Under one soname, facts
are only added.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Facts = dict[tuple[str, str], str]

SONAME = "library", "soname"
PREAMBLE = (
    "# What programs built against skiff rely on. `make check-abi` compares it, and `make record-abi` updates it.\n"
)


def output_of(*command: str | Path) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def macros(header: Path) -> Facts:
    """Numbers keep their values, and a call with options keeps its function and its count of arguments."""
    facts: Facts = {}
    for name, body in re.findall(
        r"^#define ((?:skf|SKF)_(?!_)\w+)(.*)", output_of("clang", "-E", "-dM", header), re.MULTILINE
    ):
        number = re.fullmatch(r" \(?(-?\d+)\)?", body)
        call = re.search(r"SKF__CALL(\d)\((\w+),", body)
        facts["macro", name] = number[1] if number else f"{call[2]} after {call[1]} arguments" if call else "defined"
    return facts


def declarations(header: Path) -> tuple[Facts, dict[tuple[str, str], str]]:
    """The types of what the header declares, and for some of those a C expression whose value belongs to the fact."""
    nodes = json.loads(output_of("clang", "-fsyntax-only", "-Xclang", "-ast-dump=json", header))["inner"]
    facts: Facts = {}
    expressions: dict[tuple[str, str], str] = {}
    previous: dict[str, Any] = {}
    for node in nodes:
        name = node.get("name", "")
        if name.startswith("skf_") and node["kind"] == "FunctionDecl" and node.get("storageClass") != "static":
            facts["function", name] = node["type"]["qualType"].replace("_Bool", "bool")
        elif re.match(r"skf_(?!_)", name) and node["kind"] == "TypedefDecl":
            members = previous.get("inner", []) if previous["kind"] in ("EnumDecl", "RecordDecl") else []
            fields = [member for member in members if member["kind"] == "FieldDecl"]
            for member in members:
                if member["kind"] == "EnumConstantDecl":
                    facts["enum", member["name"]] = name
                    expressions["enum", member["name"]] = member["name"]
            for field in fields:
                key = "field", f"{name}.{field['name']}"
                facts[key] = field["type"]["qualType"].replace("_Bool", "bool")
                expressions[key] = f"offsetof({name}, {field['name']})"
            if fields:
                key = "struct", name
                facts[key], expressions[key] = "bytes", f"sizeof({name})"
            else:
                facts["type", name] = node["type"]["qualType"]
        previous = node
    return facts, expressions


def interface(header: Path) -> Facts:
    facts, expressions = declarations(header)
    prints = "".join(f'printf("%lld\\n", (long long){expression});\n' for expression in expressions.values())
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "values.c"), Path(folder, "values")
        source.write_text(f"#include <stdio.h>\nint main(void) {{\n{prints}}}\n")
        output_of("clang", "-include", header, source, "-o", program)
        for key, value in zip(expressions, output_of(program).split(), strict=True):
            facts[key] = f"{value} {facts[key]}"
    return facts | macros(header)


def export_faults(library: Path, present: Facts) -> list[str]:
    exported = set(output_of("nm", "-D", "--defined-only", "--format=just-symbols", library).split())
    declared = {name for kind, name in present if kind == "function"}
    return [f"{name} is declared, but {library} does not export it" for name in sorted(declared - exported)] + [
        f"{name} is exported, but no public header declares it" for name in sorted(exported - declared)
    ]


def soname(library: Path) -> str:
    return re.findall(r"SONAME +(\S+)", output_of("objdump", "-p", library))[0]


def breaks(recorded: Facts, present: Facts) -> list[str]:
    """The differences that a program built against the record could notice."""
    found = []
    for (kind, name), fact in recorded.items():
        now = present.get((kind, name))
        if now is None:
            found.append(f"{kind} {name} was removed")
        elif now != fact:
            found.append(f"{kind} {name} changed from `{fact}` to `{now}`")
    for kind, name in sorted(present.keys() - recorded.keys()):
        if kind == "field" and ("struct", name.partition(".")[0]) in recorded:
            found.append(f"field {name} was added to a struct that programs already pass")
    return found


def read_record(path: Path) -> Facts:
    rows = (line.split(" ", 2) for line in path.read_text().splitlines() if not line.startswith("#"))
    return {(kind, name): fact for kind, name, fact in rows}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("header", type=Path)
    parser.add_argument("library", type=Path)
    parser.add_argument("record", type=Path)
    parser.add_argument("--record", dest="update", action="store_true", help="update the record")
    arguments = parser.parse_args()
    present, recorded = interface(arguments.header), read_record(arguments.record)
    present[SONAME] = soname(arguments.library)
    faults = export_faults(arguments.library, present)
    if not arguments.update or recorded.get(SONAME) == present[SONAME]:
        faults += [f"{fault}: that takes a new SOVERSION, and `make record-abi`" for fault in breaks(recorded, present)]
    if not faults and not arguments.update:
        new = sorted(key for key, fact in present.items() if recorded.get(key) != fact)
        faults = [f"{kind} {name} is new: run `make record-abi` if it is to be kept for good" for kind, name in new]
    for fault in faults:
        print(f"abi: {fault}", file=sys.stderr)
    if not faults and arguments.update:
        lines = (f"{kind} {name} {fact}\n" for (kind, name), fact in sorted(present.items()))
        arguments.record.write_text(PREAMBLE + "".join(lines))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
