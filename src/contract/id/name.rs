//! Names that Unicode can write in more than one way.
//!
//! A new name must be in its one plain form. A ledger may hold names that are not, so names that grant
//! something are compared by [`is_same`].

use std::borrow::Cow;

use icu_normalizer::ComposingNormalizerBorrowed as Normalizer;

use crate::value::invisible::{WIDE_SPACE, is_hidden, is_ideograph, is_ignorable};

/// Whether two names differ at most in their Unicode form, their width, or invisible characters.
pub fn is_same(a: &str, b: &str) -> bool {
    a == b || key(a) == key(b)
}

/// What all the ways of writing a name have in common.
pub fn key(name: &str) -> Cow<'_, str> {
    if name.is_ascii() {
        return name.into();
    }
    let visible = name.chars().filter(|c| !is_ignorable(*c));
    Normalizer::new_nfkc().normalize_iter(visible).collect()
}

/// The name as it looks: composed (NFC), with ordinary spaces, and without characters that show nothing.
pub fn plain(name: &str) -> Cow<'_, str> {
    if name.is_ascii() {
        return name.into();
    }
    let mut visible = String::new();
    for (at, c) in name.char_indices() {
        if c.is_whitespace() && c != WIDE_SPACE {
            visible.push(' ');
        } else if !is_hidden(&visible, c, &name[at + c.len_utf8()..]) {
            visible.push(c);
        }
    }
    // NFC would replace the old forms of kanji that family names keep, so it skips each ideograph.
    let mut composed = String::new();
    for piece in visible.split_inclusive(is_ideograph) {
        let rest = piece.trim_end_matches(is_ideograph);
        composed.push_str(&Normalizer::new_nfc().normalize(rest));
        composed.push_str(&piece[rest.len()..]);
    }
    composed.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_as_people_write_them_are_plain() {
        let japanese = ["山田\u{3000}太郎", "がっこう", "葛\u{e0100}城", "\u{fa19}田", "ﾔﾏﾀﾞ"];
        let others = ["café", "김민준", "علی\u{200c}رضا", "👩\u{200d}💻", "❤\u{fe0f}"];
        for name in japanese.into_iter().chain(others).chain(["നായര്\u{200d}", "1\u{fe0f}\u{20e3}"])
        {
            assert_eq!(plain(name), name);
        }
    }

    #[test]
    fn a_disguised_name_is_the_same_as_its_plain_form() {
        for (disguised, name) in [
            ("cafe\u{301}", "café"),
            ("か\u{3099}田", "が田"),
            ("ai\u{200b}ko", "aiko"),
            ("ai\u{200d}ko\u{fe0f}", "aiko"),
            ("\u{feff}aiko\u{3164}", "aiko"),
            ("cafe\u{ad}\u{301}", "café"),
            ("山\u{200c}田", "山田"),
            ("علی\u{200c}", "علی"),
            ("👩\u{200d}", "👩"),
            ("a\u{a0}b", "a b"),
        ] {
            assert_eq!(plain(disguised), name);
            assert!(is_same(disguised, name), "{disguised:?}");
        }
    }

    #[test]
    fn variants_are_one_name_and_other_letters_are_not() {
        assert!(is_same("葛\u{e0100}城", "葛城") && is_same("ﾔﾏﾀﾞ", "ヤマダ") && is_same("ａiko", "aiko"));
        assert!(!is_same("cafe", "café") && !is_same("かき", "がき") && !is_same("Aiko", "aiko"));
    }
}
