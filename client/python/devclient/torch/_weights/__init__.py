"""Parameters whose values are on a device."""
