"""What a layout is: a reader for one way of arranging pictures and their annotations."""

from abc import ABC, abstractmethod
from typing import ClassVar

from cnnctl.data.collection import Annotation
from cnnctl.data.discover.listing import Listing
from cnnctl.data.discover.manifest import Manifest


class NearMissError(Exception):
    """The files look like a layout's but cannot be used. The text is shown if no other fits."""


class Layout(ABC):
    """Turns a listing into a manifest.

    A layout fits only if it explains every picture: as a row's image or mask, or as left out for
    a reason. Other files need no mention. `search.py` says which wins if several fit.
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

    def overrules(self, own: Manifest, masked: Manifest) -> bool:
        """Return whether this layout's labels come before the masks that another has found."""
        return False
