# Lists the lines of the week that start with "Decision:" or "Decided:".
set -eu

awk -F'\t' '
    $2 && match(tolower($3), /^[-*+ ]*(decision|decided): */) {
        print "- " $1 ": " substr($3, RLENGTH + 1)
    }' lines.tsv > decisions.md
