# Writes the open tasks to todo.md, most urgent first.
set -eu

LC_ALL=C sort open.tsv | awk -F'\t' '
    BEGIN { print "# To do" }
    $1 != group { group = $1; printf "\n## %s\n\n", substr(group, 3) }
    { print "- [ ] " $4 " (" ($2 == "" ? "since " $3 : "due " $2) ")" }
    END { if (NR == 0) print "\nNothing is open." }' > todo.md
