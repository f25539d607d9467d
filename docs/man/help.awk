# Turns a --help text into sections of a man page or, if `command` is set, into one subsection.

function section(title) {
    part = title
    if (command == "")
        heading(".SH", toupper(title))
    else if (title == "Examples")
        entry("Examples:", "")
}

NR == 1 {
    if (command == "")
        heading(".SH", "SYNOPSIS")
    else
        heading(".SS", command)
    enter("prose")
    print ".B"
    text(substr($0, length("Usage: ") + 1))
    enter("")
    section("Description")
    next
}

/^Options of every command:$/, /^$/ { next }

/^$/ { enter(""); next }

/^Options.*:$/ { section("Options"); next }
/^Example.*:$/ { section("Examples"); next }
/^Commands:$/ { section("Commands"); next }

# A group of options.
/^[A-Z].*:$/ && command == "" && block == "" {
    if (part != "Options")
        section("Options")
    heading(".SS", substr($0, 1, length($0) - 1))
    next
}

part == "Examples" && /^ / {
    if (block == "entry") {
        print ".nf"
        block = "verbatim"
    }
    enter("verbatim")
    text(substr($0, 3))
    next
}

/^  -/ || (part == "Commands" && /^  [^ ]/) {
    if (part == "Description")
        section("Options")
    line = substr($0, 3)
    # Two spaces end the term, or one after a term that fills its column.
    if (match(line, /  +/))
        entry(substr(line, 1, RSTART - 1), substr(line, RSTART + RLENGTH))
    else if (match(line, /^(-., )?--[^ ]+( [^ a-z]+)? [^-A-Z]|^(-., )?--[^ ]+( [^ a-z]+)? [A-Z][a-z]/)) {
        match(substr(line, 1, RLENGTH), / [^ ]*$/)
        entry(substr(line, 1, RSTART - 1), substr(line, RSTART + 1))
    } else
        entry(line, "")
    next
}

block == "entry" && sub(/^ +/, "") { text($0); next }

/^ / { enter("verbatim"); text($0); next }

{
    if (part == "Examples")
        section("Notes")
    enter("prose")
    text($0)
}
