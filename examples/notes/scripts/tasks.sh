# Usage: tasks.sh TODAY
# Follows each checkbox through the notes. Its last mention decides whether it is open, and when it is due.
set -eu

awk -F'\t' -v today="$1" '
    match($3, /^ *[-*+] \[[ xX]\] +/) {
        is_ticked = substr($3, 1, RLENGTH) ~ /[xX]/
        text = substr($3, RLENGTH + 1)
        date = ""
        if (match(text, / *due:[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]/)) {
            date = substr(text, RSTART + RLENGTH - 10, 10)
            text = substr(text, 1, RSTART - 1) substr(text, RSTART + RLENGTH)
        }
        task = tolower(text)
        gsub(/ +#[^ ]+/, "", task)
        if (!(task in wording)) { order[++count] = task; wording[task] = text; since[task] = $1 }
        if (date != "") due[task] = date
        if (is_ticked && !ticked[task]) { ticked_on[task] = $1; ticked_in_week[task] = $2 }
        ticked[task] = is_ticked
    }
    END {
        printf "" > "open.tsv"
        printf "" > "done.md"
        for (i = 1; i <= count; i++) {
            task = order[i]
            if (!ticked[task]) {
                group = due[task] == "" ? "3 No date" : due[task] < today ? "1 Overdue" : "2 Coming up"
                print group "\t" due[task] "\t" since[task] "\t" wording[task] > "open.tsv"
                open++
                overdue += group ~ /^1/
            } else if (ticked_in_week[task]) {
                print "- " ticked_on[task] ": " wording[task] | "sort > done.md"
                done++
            }
        }
        close("sort > done.md")
        printf "{\"open\": %d, \"overdue\": %d, \"done\": %d}\n", open, overdue, done
    }' lines.tsv
