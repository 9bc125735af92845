//! The checker's problems, each with its source line underlined.

use unicode_width::UnicodeWidthStr;

use super::Context;
use super::text::{BAD, BOLD, DIM, OPEN, PATH, Styled, Text, is_unsafe};
use crate::Result;
use crate::workflow::{Checked, Problem, Severity};

pub(super) fn render(text: &mut Text, problems: &[Problem]) {
    for problem in problems {
        let style = if problem.severity == Severity::Error { BAD } else { OPEN };
        text.add(problem.severity.styled(style)).add(": ").line((&problem.message).styled(BOLD));
        let excerpt = problem.excerpt.as_ref().filter(|at| !at.source.is_empty());
        let number = excerpt.map(|at| at.line.to_string()).unwrap_or_default();
        let gutter = " ".repeat(number.len().max(1));
        text.add(format_args!("{gutter}--> ").styled(DIM)).line(problem.place().styled(PATH));
        if let Some(at) = excerpt {
            // A tab or an escape would push the line away from its underline.
            let shown = |range| at.source.get(range).unwrap_or("").replace(is_unsafe, " ");
            let indent = shown(0..at.marked[0]).width();
            let length = shown(at.marked[0]..at.marked[1]).width();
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

/// What was checked, once its warnings have been shown.
pub(super) fn warn<T>(context: &Context, checked: Checked<T>) -> Result<T> {
    if checked.value.is_some() {
        context.out.note(|text| render(text, &checked.problems));
    }
    checked.into_result()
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
