//! The checker's problems, each with its source line underlined.

use unicode_width::UnicodeWidthStr;

use super::text::{BAD, BOLD, DIM, OPEN, PATH, Styled, Text, is_unsafe};
use crate::workflow::{Problem, Severity};

pub(super) fn render(text: &mut Text, problems: &[Problem]) {
    for problem in problems {
        let style = if problem.severity == Severity::Error { BAD } else { OPEN };
        text.add(problem.severity.styled(style)).add(": ").line((&problem.message).styled(BOLD));
        let number = problem.excerpt.as_ref().map(|at| at.line.to_string()).unwrap_or_default();
        let gutter = " ".repeat(number.len());
        text.add(format_args!("{gutter}--> ").styled(DIM)).line(problem.place().styled(PATH));
        if let Some(at) = &problem.excerpt {
            // A tab or an escape would push the line away from its underline.
            let shown = |range| at.source.get(range).unwrap_or("").replace(is_unsafe, " ");
            let (indent, length) =
                (shown(0..at.marked[0]).width(), shown(at.marked[0]..at.marked[1]).width());
            text.add(format_args!("{number} | ").styled(DIM)).line(shown(0..at.source.len()));
            text.add(format_args!("{gutter} | ").styled(DIM)).add(" ".repeat(indent));
            text.line("^".repeat(length.max(1)).styled(style));
        }
        text.add(format_args!("{gutter} = ").styled(DIM))
            .add("fix".styled(BOLD))
            .add(": ")
            .line(&problem.hint)
            .line("");
    }
}

/// Such as `2 errors and 1 warning`.
pub(super) fn tally(problems: &[Problem]) -> String {
    let counted = |severity: &Severity| match problems.iter().filter(|one| one.severity == *severity).count()
    {
        0 => None,
        1 => Some(format!("1 {severity}")),
        count => Some(format!("{count} {severity}s")),
    };
    let parts: Vec<_> = Severity::ALL.iter().filter_map(counted).collect();
    if parts.is_empty() { "no problems".to_owned() } else { parts.join(" and ") }
}
