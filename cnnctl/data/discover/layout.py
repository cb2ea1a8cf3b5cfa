"""The base class of layouts. A layout reads one way of arranging pictures and annotations."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from cnnctl.data.collection import Annotation
from cnnctl.data.discover.listing import Listing
from cnnctl.data.discover.manifest import Manifest
from cnnctl.data.masks.mask import DrawnShape


class NearMissError(Exception):
    """The files resemble a layout but cannot be used. The user sees this if no other one fits."""


class Layout(ABC):
    """Turns a folder's file names (`Listing`) into rows of picture, label and mask (`Manifest`).

    A layout fits only if it gives every picture a role: as a row's image or mask, or as left out
    for a reason. Other files need no mention. `search.py` says which wins if several fit.
    """

    name: ClassVar[str]
    """What `init` calls the layout."""
    annotation: ClassVar[Annotation]
    """What the layout finds for each picture: "labels", "masks", "boxes" or "nothing".

    Drawn shapes of any kind give boxes. They are masks too if the manifest `has_outlines`.
    """

    @abstractmethod
    def read(self, listing: Listing) -> Manifest | None:
        """Return the manifest, or None if the files are not arranged in this way.

        Raise `InputError` only if they surely are, and one of them is broken.
        """

    def overrules(self, own: Manifest, masked: Manifest) -> bool:
        """Return whether to prefer this layout's labels (`own`) to another layout's masks."""
        return False


def are_outlines(shapes: Iterable[DrawnShape], listing: Listing) -> bool:
    """Return whether drawn shapes give masks: if most are outlines, or any is and masks are asked.

    Exports for detection often hold a few outlines among their boxes.
    """
    flags = [not shape.is_box for shape in shapes]
    return 2 * sum(flags) >= max(len(flags), 1) if "boxes" in listing.query.wanted else any(flags)
