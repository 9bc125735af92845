# Usage: plan_chapter.sh SOURCES CHAPTER
set -eu

needs= parts=
speak() {
    printf '"%s": {"uses": "speak", "with": {"sources": "${{ inputs.sources }}", "source": "%s"}},\n' "$1" "$2"
    needs="$needs, \"$1\""
    parts="$parts, \"\${{ steps.$1.files.text }}\""
}

questions=$(sed -n 's/^Question: *\([a-z0-9_]*\).*/\1/p' "$1/$2")
printf '{"steps": {'
speak narration "$(printf %s "$2" | sed 's/[\\"]/\\&/g')"
for question in $questions; do
    speak "answer_$question" "questions/$question.md"
done
printf '"whole": {"uses": "join", "needs": [%s], "with": {"parts": [%s]}}}}\n' "${needs#, }" "${parts#, }"
