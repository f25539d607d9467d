# Turns devclient.h into sections of a man page: its comments are the prose.

BEGIN {
    heading(".SH", "SYNOPSIS")
    enter("verbatim")
    print ".B #include <devclient.h>"
    text("cc app.c $(pkg-config --cflags --libs devclient)")
    heading(".SH", "DESCRIPTION")
}

/^#(if|endif|include|define DEV_API|define DEVCLIENT_)/ || /^\/\* The part of libdevclient/ || /^extern "C"/ || /^}$/ { next }

/^\/\* ----/ {
    gsub(/^\/\* -+ | -+ \*\/$/, "")
    heading(".SH", toupper($0))
    next
}

/^\/\*/, /\*\/$/ {
    line = substr($0, 4)
    sub(/ \*\/$/, "", line)
    if (line == "")
        enter("")
    else if (NR > 1 && !past_overview && match(line, /^[A-Z][a-z]+  +/)) {
        term = line
        sub(/ .*/, "", term)
        entry(term, substr(line, RLENGTH + 1))
    } else if (block == "entry" && sub(/^ +/, "", line))
        text(line)
    else {
        enter(line ~ /^ / ? "verbatim" : "prose")
        text(line)
    }
    next
}

/^$/ { enter(""); next }

{
    past_overview = 1
    if (sub(/^DEV_API /, ""))
        indent = length("DEV_API ")
    else if (indent)
        $0 = substr($0, indent + 1)
    if (/;/)
        indent = 0
    enter("verbatim")
    print ".B"
    text($0)
}
