#!/bin/sh
# Usage: write-page.sh FOLDER/NAME.SECTION VERSION SUMMARY (HEADER... | COMMAND...)
set -eu
here=$(dirname "$0")
page=$1 version=$2 summary=$3
shift 3
name=$(basename "${page%.*}") section=${page##*.}

# convert SCRIPT [AWK OPTION]...
convert() {
    script=$1
    shift
    awk "$@" -f "$here/roff.awk" -f "$here/$script.awk"
}

from_help() {
    help=$("$@" --help)
    printf '%s\n' "$help" | convert help
    commands=$(printf '%s\n' "$help" | sed -n '/^Commands:/,/^$/s/^  \([a-z][^ ]*\( [^ ][^ ]*\)\{0,1\}\).*/\1/p')
    [ -n "$commands" ] || return 0
    echo '.SH EACH COMMAND'
    printf '%s\n' "$commands" | while read -r command; do
        # shellcheck disable=SC2086 # a command may be two words
        help=$("$@" $command --help)
        printf '%s\n' "$help" | convert help -v command="$command"
    done
}

mkdir -p "$(dirname "$page")"
{
    printf '.TH %s %s %s "devd %s" "devd manual"\n' "$(echo "$name" | tr '[:lower:]' '[:upper:]')" \
        "$section" "$(date -u -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}" +%F)" "$version"
    printf '.SH NAME\n%s \\- %s\n' "$name" "$summary"
    if [ "$section" = 3 ]; then cat "$@" | convert header; else from_help "$@"; fi
    echo '.SH SEE ALSO'
    printf '.BR %s\n' 'devctl (1),' 'libdevclient (3),' 'devd (8),' | grep -v " $name " | sed '$s/,$//'
} >"$page.new"
mv "$page.new" "$page"
