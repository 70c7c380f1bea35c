"""Counts the cases of one check, and ends it with the line "N passed, N failed"."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn


class Tally:
    def __init__(self) -> None:
        self.passed = 0
        self.failed = 0

    @contextmanager
    def case(self, name: str) -> Iterator[None]:
        """A case fails if its body raises, and the check goes on."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.failed += 1
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "conformance/" in frame.filename]
            places = " ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[1:])
            print(f"FAILED {name}: {type(error).__name__}: {str(error).strip()} ({places})", flush=True)
        else:
            self.passed += 1

    def finish(self) -> NoReturn:
        print(f"{Path(sys.argv[0]).stem}: {self.passed} passed, {self.failed} failed")
        sys.exit(1 if self.failed or not self.passed else 0)
