//! Reasoning that a server has left at the start of a reply's text, between a model's own tags.

use super::{CallFault, PartialReply};

/// The tags with which models open and close their reasoning.
const TAGS: [(&str, &str); 12] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|think|>", "<|/think|>"),
];

const QUOTES: [char; 3] = ['"', '\'', '`'];

/// Moves the reasoning from the draft's text to its `reasoning`. `prompt` tells whether the work is about such tags.
pub(super) fn set_aside(partial: &mut PartialReply, prompt: &str) -> Result<(), CallFault> {
    let text = std::mem::take(&mut partial.text);
    let mut rest = text.as_str();
    if let Some((reasoning, answer)) = split_prefilled(rest, prompt) {
        partial.reasoning += reasoning;
        rest = answer;
    }
    while let Some((opening, closing)) =
        TAGS.iter().find(|(opening, _)| rest.trim_start().starts_with(opening))
    {
        let inner = &rest.trim_start()[opening.len()..];
        let mut ends = inner.match_indices(closing).map(|(at, _)| at);
        let unquoted = ends.find(|at| !is_quoted(inner, *at, closing));
        let Some(end) = unquoted.or_else(|| inner.find(closing)) else {
            partial.reasoning += inner;
            return Err(CallFault::Malformed("the reply ended before its reasoning did".into()));
        };
        let answer = &inner[end + closing.len()..];
        // The element is the answer if it was asked for and nothing follows it.
        if answer.trim().is_empty() && prompt.contains(opening) {
            break;
        }
        partial.reasoning += &inner[..end];
        rest = answer.trim_start_matches(' ');
    }
    // The blank lines that set reasoning apart would push a script's `#!` off its first line.
    if !partial.reasoning.is_empty() || rest.len() < text.len() {
        rest = rest.trim_start_matches(['\r', '\n']);
    }
    partial.text = rest.to_owned();
    Ok(())
}

/// The reasoning and the answer of a reply whose reasoning has a closing tag and no opening one, since
/// the chat template put that at the end of the prompt.
fn split_prefilled<'t>(text: &'t str, prompt: &str) -> Option<(&'t str, &'t str)> {
    for (opening, closing) in TAGS {
        let Some((before, after)) = text.split_once(closing) else { continue };
        if before.contains(opening) || is_quoted(text, before.len(), closing) {
            continue;
        }
        let ends_line = after.starts_with(['\r', '\n']);
        let is_own_line = ends_line && (before.is_empty() || before.ends_with('\n'));
        // Within a line, the tag may be something that code or JSON is about.
        let may_be_content = prompt.contains(opening)
            || prompt.contains(closing)
            || before.ends_with(' ') && !ends_line
            || serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        // An element that is opened with attributes is the answer's own.
        let is_element = opening.strip_suffix('>').is_some_and(|tag| before.contains(&format!("{tag} ")));
        if !is_element && (is_own_line || !may_be_content) {
            return Some((before, after.trim_start_matches(' ')));
        }
    }
    None
}

/// Whether the tag at the byte `at` is only being spoken of.
fn is_quoted(text: &str, at: usize, tag: &str) -> bool {
    text[..at].ends_with(QUOTES) && text[at + tag.len()..].starts_with(QUOTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(reply: &str, prompt: &str) -> [String; 2] {
        let mut partial = PartialReply { text: reply.into(), ..PartialReply::default() };
        set_aside(&mut partial, prompt).unwrap();
        [partial.reasoning.trim().to_owned(), partial.text]
    }

    #[test]
    fn reasoning_is_set_aside_in_each_of_its_forms() {
        for (opening, closing) in TAGS {
            assert_eq!(split(&format!("\n{opening}\nHm.\n{closing}\n\n  x\n"), ""), ["Hm.", "  x\n"]);
        }
        for reply in [
            "Hm.\n</think>\n\nx",
            "Hm. </think>\n\nx",
            "Hm.\n[/THINK]\nx",
            "Hm.\n</thinking>\nx",
            "Hm.</think>x",
            "<think>Hm</think>\n<think>.</think> x",
        ] {
            assert_eq!(split(reply, ""), ["Hm.", "x"], "{reply}");
        }
        assert_eq!(split("<think>\n\n</think>\n\nx", ""), ["", "x"]);
        assert_eq!(split("<think>Cut at `</think>`.</think>x", "</think>"), ["Cut at `</think>`.", "x"]);
    }

    #[test]
    fn tags_that_the_answer_is_about_stay_in_it() {
        for (reply, prompt) in [
            ("answer = reply.split('</think>')[-1]\n", ""),
            ("# Drops all up to </think> from a reply.\n", ""),
            ("SAMPLE = '''\n<think>\nHm.\n</think>\n'''\n", ""),
            (r#"{"sample": "Hm.</think>x"}"#, ""),
            ("PATTERN = r'.*</think>\\s*'\n", "Remove <think> blocks."),
            ("<reasoning>Tides.</reasoning>\n", "Answer in a <reasoning> element."),
        ] {
            assert_eq!(split(reply, prompt), ["", reply]);
        }
    }
}
