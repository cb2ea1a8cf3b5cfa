"""What a layout is: a reader for one way of arranging pictures and their annotations."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from cnnctl.data.discover.listing import Listing
from cnnctl.data.discover.manifest import Manifest

Annotation = Literal["labels", "masks", "nothing"]


class NearMissError(Exception):
    """The files look like a layout's but cannot be used. The text is shown if no other fits."""


class Layout(ABC):
    """Turns a listing into a manifest.

    A layout fits only if it explains every picture: as a row's image or mask, or as left out for
    a reason. Other files need no mention. Of two layouts that fit, one wins if it reads all the
    annotation files that the other reads, and more.
    """

    name: ClassVar[str]
    """What `init` calls the layout."""
    annotation: ClassVar[Annotation]
    """What the layout knows about each picture."""

    @abstractmethod
    def read(self, listing: Listing) -> Manifest | None:
        """Return the manifest, or None if the files are not arranged in this way.

        Raise `InputError` only if they surely are, and one of them is broken.
        """
