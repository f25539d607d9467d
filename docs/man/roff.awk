# What help.awk and header.awk share: text that roff prints as it is, and the kind of block it is in.

function text(line,    parts, count, i) {
    count = split(line, parts, /\\/)
    line = parts[1]
    for (i = 2; i <= count; i++)
        line = line "\\e" parts[i]
    gsub(/-/, "\\-", line)
    gsub(/'/, "\\(aq", line)
    print (line ~ /^[.]/ ? "\\&" : "") line
}

# Ends the current block, unless it is of this kind: "prose", "verbatim", "entry" or "" for none.
function enter(kind) {
    if (kind == block && kind != "entry")
        return
    if (block == "verbatim")
        print ".fi"
    if (kind == "entry")
        print ".TP"
    else if (kind != "" && !after_heading)
        print ".PP"
    if (kind == "verbatim")
        print ".nf"
    block = kind
    if (kind != "")
        after_heading = 0
}

function heading(macro, title) {
    enter("")
    print macro
    text(title)
    after_heading = 1
}

function entry(term, meaning) {
    enter("entry")
    print ".B"
    text(term)
    if (meaning != "")
        text(meaning)
}

END { enter("") }
