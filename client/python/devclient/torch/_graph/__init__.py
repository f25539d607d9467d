"""devd's ops as a graph of values, and the program that runs it."""
