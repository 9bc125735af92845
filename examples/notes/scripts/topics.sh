# Counts the #tags of the week, most frequent first.
set -eu
export LC_ALL=C

awk -F'\t' '
    $2 {
        words = split($3, word, " ")
        for (i = 1; i <= words; i++) {
            if (word[i] !~ /^#[^#0-9]/) continue
            sub(/[.,;:!?)]+$/, "", word[i])
            mentions[tolower(word[i])]++
        }
    }
    END { for (tag in mentions) print "- " tag ": " mentions[tag] }' lines.tsv |
    sort -k3,3nr -k2,2 > topics.md
