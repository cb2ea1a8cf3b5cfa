"""The layouts that discovery tries. Their order does not matter."""

from cnnctl.data.discover.layout import Layout

LAYOUTS: tuple[Layout, ...] = ()
