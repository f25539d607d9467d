# Tests of proto/ and of the daemon's parts.
