"""An image file that lies in memory, and goes wherever the path of one on disk does."""

import io
from collections.abc import Callable
from typing import Self


class HeldFile(str):
    """The text is only what messages call it. No file of that name is opened."""

    data: bytes
    admit: Callable[[int], None]
    """Is given the number of pixels before any is decoded, and may refuse them."""

    def __new__(cls, name: str, data: bytes, admit: Callable[[int], None]) -> Self:
        held = super().__new__(cls, name)
        held.data, held.admit = data, admit
        return held


class HeldStream(io.BytesIO):
    def __init__(self, file: HeldFile) -> None:
        super().__init__(file.data)
        self.admit = file.admit
