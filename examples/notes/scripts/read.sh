# Usage: read.sh FOLDER LAST_DAY
# Writes every line of the notes up to LAST_DAY to lines.tsv, oldest first, as DATE, IN_WEEK and TEXT.
set -eu
export LC_ALL=C

find "./$1" -type f \( -name '*.md' -o -name '*.txt' \) ! -name '.*' |
    awk -F/ '{ print $NF "\t" $0 }' | sort |
    awk -F'\t' -v last="$2" '
    function days_in(year, month) {
        if (month != 2) return month == 4 || month == 6 || month == 9 || month == 11 ? 30 : 31
        return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) ? 29 : 28
    }
    function days_before(date, days,    part) {
        split(date, part, "-")
        part[3] -= days
        if (part[3] < 1) {
            if (--part[2] < 1) { part[2] = 12; part[1]-- }
            part[3] += days_in(part[1], part[2])
        }
        return sprintf("%04d-%02d-%02d", part[1], part[2], part[3])
    }
    function quoted(text) {
        gsub(/[\\"]/, "\\\\&", text)
        return "\"" text "\""
    }
    $1 ~ /^[0-9][0-9][0-9][0-9]-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])/ {
        date[++count] = substr($1, 1, 10)
        path[count] = $2
        next
    }
    { undated = undated (undated == "" ? "" : ", ") quoted($1) }
    END {
        if (last == "latest") last = date[count]
        first = last == "" ? "" : days_before(last, 6)
        printf "" > "lines.tsv"
        for (i = 1; i <= count && date[i] <= last; i++) {
            in_week = date[i] >= first
            notes += in_week
            while ((getline line < path[i]) > 0) {
                if (line ~ /^(\377\376|\376\377)/) {
                    print path[i] " is UTF-16; save it as UTF-8" > "/dev/stderr"
                    exit 1
                }
                sub(/^\357\273\277/, "", line)
                gsub(/\t/, " ", line)
                sub(/[ \r]+$/, "", line)
                print date[i] "\t" in_week "\t" line > "lines.tsv"
            }
            close(path[i])
        }
        printf "{\"from\": \"%s\", \"until\": \"%s\", \"notes\": %d, \"undated\": [%s]}\n", first, last, notes, undated
    }'
