# The command-line client.
