"""Tables: reading their formats, telling what their columns are for, and encoding their rows."""
