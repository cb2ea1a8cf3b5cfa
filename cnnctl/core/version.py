"""The version, in a file of its own so that reading it imports nothing."""

VERSION = "0.3.0"
