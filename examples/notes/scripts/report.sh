# Joins the sections into report.md.
set -eu

section() {
    printf '\n## %s\n\n' "$1"
    if [ -s "$2" ]; then cat "$2"; else echo "None."; fi
}

{
    printf '# Week of %s\n\n' "$WEEK"
    printf 'Notes: %s. Tasks done: %s. Still open: %s, of which overdue: %s.\n' "$NOTES" "$DONE" "$OPEN" "$OVERDUE"
    section Done done.md
    section Decisions decisions.md
    section Topics topics.md
} > report.md
