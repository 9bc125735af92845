//! Finds the characters of a text that a reader would miss, or take for others.
//!
//! The console and the terminal each draw these in their own way. Ordinary writing is left alone, such as
//! the joiners within an emoji or a Persian word, and the wide space of Japanese.

use unicode_width::UnicodeWidthChar;

use super::invisible::{WIDE_SPACE, is_hidden, is_ideograph, is_ignorable};
use super::is_unsafe;

/// The Cyrillic and Greek letters that most fonts draw like Latin ones.
const LIKE_LATIN: &str = "аеорсухіјѕһӏԁԛԝАВЕКМНОРСТХУІЈЅԚԜӀΑΒΕΖΗΙΚΜΝΟΡΤΥΧονϲϳ";

/// Why a character has to be pointed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disguise {
    /// It draws nothing, or it moves the text around it.
    Invisible,
    /// It is a space of an unusual kind, or one that ends a line.
    Space,
    /// It is drawn, but passes for something else: a Cyrillic `а` in a Latin word, or an accent that is
    /// stored apart from its letter.
    LookAlike,
}

/// Cuts a text into runs that can be shown as they are, and single characters that are in disguise.
/// Line feeds, and tabs within a line, count as ordinary.
pub(crate) fn disguises(text: &str) -> Vec<(&str, Option<Disguise>)> {
    let mut pieces = Vec::new();
    let mut shown = 0;
    let mut line_start = 0;
    for line in text.split('\n') {
        for (at, c, disguise) in in_line(line) {
            let start = line_start + at;
            if shown < start {
                pieces.push((&text[shown..start], None));
            }
            shown = start + c.len_utf8();
            pieces.push((&text[start..shown], Some(disguise)));
        }
        line_start += line.len() + 1;
    }
    if shown < text.len() {
        pieces.push((&text[shown..], None));
    }
    pieces
}

/// A character's number, as in `U+200F`.
pub(crate) fn code_point(c: char) -> String {
    format!("U+{:04X}", u32::from(c))
}

/// The disguised characters of one line, each with its offset.
fn in_line(line: &str) -> Vec<(usize, char, Disguise)> {
    let blanks_start = line.trim_end().len();
    if blanks_start == line.len() && line.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Vec::new();
    }
    let has_wide_text = line.chars().any(|c| c != WIDE_SPACE && c.width() == Some(2));
    let has_own_script = line.chars().any(|c| is_greek_or_cyrillic(c) && !LIKE_LATIN.contains(c));
    let mut found = Vec::new();
    for (at, c) in line.char_indices() {
        let before = &line[..at];
        let after = &line[at + c.len_utf8()..];
        let disguise = match c {
            ' ' | '\t' | WIDE_SPACE if at >= blanks_start => Disguise::Space,
            ' ' | '\t' => continue,
            WIDE_SPACE if has_wide_text => continue,
            _ if is_hidden(before, c, after) || is_blank(c) => Disguise::Invisible,
            // A name may choose the form of a kanji, but few fonts show the choice to a reader.
            _ if is_ignorable(c) && before.ends_with(is_ideograph) => Disguise::Invisible,
            _ if c.is_whitespace() => Disguise::Space,
            _ if is_second_spelling(c) => Disguise::LookAlike,
            _ if is_greek_or_cyrillic(c) && LIKE_LATIN.contains(c) => {
                let mut neighbours = before.chars().next_back().into_iter().chain(after.chars().next());
                if has_own_script && !neighbours.any(|other| other.is_ascii_alphabetic()) {
                    continue;
                }
                Disguise::LookAlike
            }
            _ => continue,
        };
        found.push((at, c, disguise));
    }
    found
}

/// What draws nothing though Unicode does not call it ignorable: controls, private characters, and a few
/// symbols.
fn is_blank(c: char) -> bool {
    is_unsafe(c)
        || matches!(c,
            '\u{2800}' | '\u{e000}'..='\u{f8ff}' | '\u{fff9}'..='\u{fffc}' | '\u{13430}'..='\u{1343f}'
            | '\u{1d159}' | '\u{e1000}'..)
}

fn is_greek_or_cyrillic(c: char) -> bool {
    matches!(c, '\u{370}'..='\u{52f}')
}

/// A loose accent or voicing mark, a sign that Unicode equates with an ASCII one, or the stand-in for
/// bytes that are not text.
fn is_second_spelling(c: char) -> bool {
    matches!(
        c,
        '\u{300}'..='\u{36f}' | '\u{3099}' | '\u{309a}' | '\u{37e}' | '\u{1fef}' | '\u{212a}' | '\u{fffd}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::invisible::TAGGED_FLAGS;

    fn spelt(text: &str) -> String {
        let spell = |(piece, disguise): (&str, Option<Disguise>)| match disguise {
            Some(_) => format!("<{}>", piece.chars().map(code_point).collect::<String>()),
            None => piece.to_owned(),
        };
        disguises(text).into_iter().map(spell).collect()
    }

    #[test]
    fn ordinary_writing_is_left_alone() {
        for text in [
            "第12話\u{3000}がんばれ、パン屋さん！\n\tsecond line\n",
            "مَرْحَبًا بالعالم، می\u{200c}خواهم",
            "👩🏽\u{200d}💻 ❤\u{fe0f}\u{200d}🔥 1\u{fe0f}\u{20e3} 🇯🇵",
            TAGGED_FLAGS[1],
            "Привет, а это café, 5 μs, 한국어, हिन्दी, നായര്\u{200d}",
        ] {
            assert_eq!(spelt(text), text);
        }
    }

    #[test]
    fn what_hides_is_pointed_out() {
        for (text, expected) in [
            ("a\u{200f}b\u{200e}c\u{ad}", "a<U+200F>b<U+200E>c<U+00AD>"),
            ("a\r\nb \t\nc\u{a0}d\u{3000}e", "a<U+000D>\nb<U+0020><U+0009>\nc<U+00A0>d<U+3000>e"),
            (
                "a\u{200d}b\u{fe0f} 😀\u{fe0f}\u{fe0f}\u{200d}",
                "a<U+200D>b<U+FE0F> 😀\u{fe0f}<U+FE0F><U+200D>",
            ),
            ("🏴\u{e0067}\u{e007f}葛\u{e0100}", "🏴<U+E0067><U+E007F>葛<U+E0100>"),
            ("cafe\u{301} か\u{3099}", "cafe<U+0301> か<U+3099>"),
            ("p\u{430}y это\n/inputs/\u{430}", "p<U+0430>y это\n/inputs/<U+0430>"),
        ] {
            assert_eq!(spelt(text), expected);
        }
    }

    #[test]
    fn every_character_that_unicode_calls_ignorable_or_a_space_is_found() {
        let blank = regex::Regex::new(r"[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Z}--[ \t\n]]").unwrap();
        let all: String = ('\0'..'\u{e1000}').collect();
        for found in blank.find_iter(&all) {
            let text = format!("a{}b", found.as_str());
            assert_ne!(spelt(&text), text, "{text:?}");
        }
    }
}
