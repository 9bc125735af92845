# Usage: plan_episode.sh SOURCES
# Plans one step for each chapter, and one that joins their results.
set -eu

count=0 needs= parts=
printf '{"steps": {'
for file in "$1"/chapters/*; do
    count=$((count + 1))
    name=$(basename "$file" | sed 's/[\\"]/\\&/g')
    printf '"chapter_%d": {"uses": "plan_chapter", "plan": ["speak", "join"],' "$count"
    printf ' "with": {"sources": "${{ inputs.sources }}", "chapter": "chapters/%s"}},\n' "$name"
    needs="$needs, \"chapter_$count\""
    parts="$parts, \"\${{ steps.chapter_$count.steps.whole.files.text }}\""
done
printf '"script": {"uses": "join", "needs": [%s], "with": {"parts": [%s]}}}}\n' "${needs#, }" "${parts#, }"
