"""The HTTP server: its routes, the limits on requests, batching, and the page to try it on."""
