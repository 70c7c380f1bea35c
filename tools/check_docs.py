"""check_docs.py BUILD: compiles the manual's code, runs the tutorial, and checks the links and names in every page.

CONTRIBUTING.md says how a page gives its code a context.
"""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

COMPILERS = {
    "c": [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-D_GNU_SOURCE"],
    "cpp": [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20"],
}
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wfatal-errors"]
# A fragment defines things for code that it does not show.
UNUSED = [f"-Wno-unused-{kind}" for kind in ("variable", "but-set-variable", "function", "parameter")]
HEADERS = ["skiff.h", "math.h", "stdio.h", "stdlib.h", "string.h", "unistd.h"]
# A function or a type, from its first line to the brace that closes it in the first column.
DEFINITION = re.compile(r"^(?:(?:typedef|struct) .*\{$|\w[^;=(\n]*\([^;{]*\)\n\{)(?:.*\n)*?\}.*$|^#.*$", re.MULTILINE)
FENCE = re.compile(r"((?:^<!--(?:[^>]|(?<!--)>)*-->\n)*)^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(-?\d+\.\d+)")
# What the manual calls any macro with options, and its function.
PLACEHOLDERS = {"skf_f", "skf_f_with"}


@dataclass
class Block:
    """A fenced block, and the `<!-- key: value -->` notes above it."""

    place: str
    language: str
    text: str
    notes: dict[str, str]


@dataclass
class Page:
    path: Path
    text: str
    blocks: list[Block]

    @staticmethod
    def read(path: Path) -> "Page":
        page = Page(path, path.read_text(), [])
        for match in FENCE.finditer(page.text):
            notes = dict(re.findall(r"<!-- (\w+): (.*?) -->", match[1], re.DOTALL))
            page.blocks.append(Block(page.place(match.start(3)), match[2], match[3], notes))
        return page

    def place(self, offset: int) -> str:
        line = self.text.count("\n", 0, offset) + 1
        return f"{self.path}:{line}"

    def prose(self) -> str:
        """The text with its blocks blanked, so that offsets stay."""
        return FENCE.sub(lambda match: re.sub(r".", " ", match[0]), self.text)


def run(command: list[str], folder: Path, **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
        check=False,
    )


def line_marker(block: Block, offset: int = 0) -> str:
    path, first = block.place.split(":")
    line = int(first) + block.text.count("\n", 0, offset)
    return f'\n#line {line} "{path}"\n'


def wrap_fragment(block: Block) -> str:
    """Leaves the definitions at file scope, and makes the other lines a function's body."""
    top = "".join(f"#include <{header}>\n" for header in HEADERS) + block.notes.get("given", "")
    top += "".join(line_marker(block, match.start()) + match[0] for match in DEFINITION.finditer(block.text))
    body = DEFINITION.sub(lambda match: "\n" * match[0].count("\n"), block.text)
    return f"{top}\nvoid fragment(void) {{{line_marker(block)}{body}}}\n"


def save_files(page: Page, folder: Path) -> None:
    for block in page.blocks:
        if "file" in block.notes:
            (folder / block.notes["file"]).write_text(block.text)


def compile_block(page: Page, block: Block, library: Path, folder: Path) -> Iterator[str]:
    save_files(page, folder)
    source = folder / f"block.{block.language}"
    if re.search(r"^int main\(", block.text, re.MULTILINE):
        source.write_text(line_marker(block) + block.text)
        flags = [f"-L{library}", "-lskiff", "-lm", "-o", str(folder / "program")]
    else:
        source.write_text(wrap_fragment(block))
        flags = [*UNUSED, "-fsyntax-only"]
    result = run([*COMPILERS[block.language], *WARNINGS, "-Iinclude", str(source), *flags], Path())
    if result.returncode:
        yield f"{block.place}: does not compile:\n{result.stdout}"


def compile_edits(blocks: list[Block], sources: list[Path], folder: Path) -> Iterator[str]:
    """Makes a page's edits in a copy of the library's sources, and compiles the files that they change."""
    edited = {Path(block.notes["in"].split()[0]) for block in blocks}
    for path in sources:
        if path.suffix in (".h", ".inc") or path in edited:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / path)
    for block in blocks:
        name, _, anchor = block.notes["in"].partition(" after ")
        lines = (folder / name).read_text().splitlines(keepends=True) if (folder / name).exists() else []
        after = [index for index, line in enumerate(lines) if anchor in line] if anchor else [len(lines) - 1]
        if not after:
            yield f"{block.place}: {name} has no line with {anchor}"
            return
        lines.insert(after[0] + 1, block.text)
        (folder / name).write_text("".join(lines))
    files = [str(path) for path in sorted(edited) if path.suffix == ".c"]
    result = run([*COMPILERS["c"], *WARNINGS, "-I.", "-Iinclude", "-fsyntax-only", *files], folder)
    if result.returncode:
        yield f"{blocks[0].place}: the edits of this page do not compile:\n{result.stdout}"


def same_output(shown: str, printed: str) -> bool:
    """Fractions may differ by a tenth of their size, as training does between processors and thread counts."""
    expected, actual = NUMBER.split(shown), NUMBER.split(printed)
    numbers = zip(expected[1::2], actual[1::2])
    return expected[::2] == actual[::2] and all(math.isclose(float(a), float(b), rel_tol=0.1) for a, b in numbers)


def run_session(page: Page, library: Path, folder: Path) -> Iterator[str]:
    """Runs a page's console blocks, in order, against the library as it was built."""
    save_files(page, folder)
    (folder / "skiff.pc").write_text(
        f"Name: skiff\nDescription: uninstalled\nVersion: 0\nCflags: -I{shlex.quote(str(Path('include').resolve()))}\n"
        f"Libs: -L{shlex.quote(str(library))} -lskiff\n"
    )
    paths = {
        "PKG_CONFIG_PATH": str(folder),
        "LD_LIBRARY_PATH": f"{library}:{os.environ.get('LD_LIBRARY_PATH', '/lib')}",
    }
    for block in page.blocks:
        if block.language != "console":
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
            result = run(["sh", "-c", command], folder, **paths)
            if not same_output(shown, result.stdout):
                yield f"{block.place}: `{command}` printed something else:\n{result.stdout}"
                return
            if result.returncode and "skiff: " not in shown:
                yield f"{block.place}: `{command}` ended with status {result.returncode}"
                return


def anchors(path: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)$", Page.read(path).prose(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def check_links(page: Page) -> Iterator[str]:
    for match in re.finditer(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", page.prose()):
        target = page.path.parent / match[1] if match[1] else page.path
        if not target.exists() or (match[2] and match[2] not in anchors(target)):
            yield f"{page.place(match.start())}: the link to {match[0][2:-1]} leads nowhere"


class Names:
    """What a page may mention."""

    def __init__(self, sources: list[Path]) -> None:
        texts = {path: path.read_text(errors="ignore") for path in sources}
        public = "".join(text for path, text in texts.items() if path.parts[0] == "include")
        self.public = set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", public, flags=re.DOTALL))) | PLACEHOLDERS
        self.internal = set(re.findall(r"\b(?:skf__|SKF__|SKIFF_)\w+", "".join(texts.values())))
        self.folders = {path.parts[0] for path in sources if len(path.parts) > 1} | {"docs"}
        rules = run([os.environ.get("MAKE", "make"), "-qp", "docs"], Path(), MAKEFLAGS="").stdout
        self.targets = set(re.findall(r"^([a-z][a-z_-]*):(?!=)", rules, re.MULTILINE)) | {"deps"}

    def check(self, page: Page) -> Iterator[str]:
        edits = [block for block in page.blocks if "in" in block.notes]
        known = self.public | self.internal | set(re.findall(r"\w+", "".join(block.text for block in edits)))
        for match in re.finditer(r"\b(?:skf|SKF|SKIFF)_\w*", page.text):
            is_prefix = match[0].endswith("_") and any(name.startswith(match[0]) for name in known)
            if match[0] not in known and not is_prefix:
                yield f"{page.place(match.start())}: nothing is called {match[0]}"

        for match in re.finditer(r"(?:`|^|^\$ |sudo |&& )make((?: [^\s`#&]+)+)", page.text, re.MULTILINE):
            for goal in re.sub(r'"[^"]*"', "", match[1]).split():
                if re.fullmatch(r"[a-z][a-z-]*", goal) and goal not in self.targets:
                    yield f"{page.place(match.start())}: there is no `make {goal}`"

        added = {block.notes["in"].split()[0] for block in edits}
        for match in re.finditer(r"`([^`\n]+)`", page.prose()):
            for option in re.findall(r"(?:^|[ (])\.(\w+) = ", match[1]):
                if option not in self.public:
                    yield f"{page.place(match.start())}: no call has the option .{option}"
            is_path = re.fullmatch(r"([a-z.]+)/[a-z\d_./-]*", match[1])
            if is_path and is_path[1] in self.folders and match[1] not in added and not Path(match[1]).exists():
                yield f"{page.place(match.start())}: there is no {match[1]}"


def check_contents(pages: list[Page]) -> Iterator[str]:
    readme = Path("README.md").read_text()
    for page in pages:
        if page.path.parts[0] == "docs" and f"]({page.path})" not in readme:
            yield f"README.md: no link to {page.path}"


def find_sources(build: Path) -> list[Path]:
    """The project's files, but for the manual and this checker, which must not vouch for their own words."""
    tops = [path for path in Path().iterdir() if path.name not in (".git", "build", "docs", build.parts[0])]
    files = [path for top in tops for path in [top, *top.rglob("*")] if path.is_file()]
    return [path for path in files if path.suffix not in (".md", ".pyc") and path.name != Path(__file__).name]


def in_new_folder(job: Callable[[Path], Iterator[str]]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        return list(job(Path(folder)))


def main() -> int:
    build = Path(sys.argv[1])
    library, sources = build.resolve() / "lib", find_sources(build)
    pages = [Page.read(path) for path in sorted([*Path().glob("*.md"), *Path("docs").glob("*.md")])]

    jobs: list[Callable[[Path], Iterator[str]]] = []
    for page in pages:
        if any(block.language == "console" for block in page.blocks):
            jobs.insert(0, partial(run_session, page, library))
        if edits := [block for block in page.blocks if "in" in block.notes]:
            jobs.append(partial(compile_edits, edits, sources))
        code = [block for block in page.blocks if block.language in COMPILERS and block not in edits]
        jobs += [partial(compile_block, page, block, library) for block in code]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(in_new_folder, jobs))

    names = Names(sources)
    results += [[*check_links(page), *names.check(page)] for page in pages]
    results.append(list(check_contents(pages)))
    for faults in results:
        for fault in faults:
            print(fault)
    failed = sum(1 for faults in results if faults)
    print(f"docs: {len(results) - failed} passed, {failed} failed, 0 skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
