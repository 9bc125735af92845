//! Tells a variable that may hold a secret from a mere setting, by its name and the form of its value.

use std::path::Path;

/// Names that hold one of these are those of secrets.
const NAME_PARTS: [&str; 7] = ["TOKEN", "SECRET", "PASSW", "PASSPHRASE", "CREDENTIAL", "APIKEY", "WEBHOOK"];
/// These count only as whole words, since `KEYBOARD` and `AUTHOR` are no secrets.
const NAME_WORDS: [&str; 10] = ["KEY", "KEYS", "PASS", "PWD", "PW", "PIN", "PAT", "AUTH", "COOKIE", "SALT"];
/// What joins the parts of a path, an address, a version or a list.
const PART_SEPARATORS: [char; 4] = ['/', '.', ':', ','];
/// More words in a row are taken for a passphrase.
const WORDS_MAX: usize = 2;
const WORD_LETTERS_MAX: usize = 15;
const NUMBER_DIGITS_MAX: usize = 10;
/// For letters mixed with digits, as in `x86` and `py311`.
const CODE_CHARS_MAX: usize = 5;

/// Whether a variable, which goes by these `names` on the host and in a step, may well hold a secret.
pub(super) fn is_like_secret(names: [&str; 2], value: &str) -> bool {
    let is_suspect = names.into_iter().any(is_secret_name) || !value.split(PART_SEPARATORS).all(is_plain);
    // The path of a key file is not the key.
    is_suspect && !(value.starts_with('/') && Path::new(value).exists())
}

pub(super) fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    NAME_PARTS.iter().any(|part| name.contains(part))
        || name.split('_').any(|word| NAME_WORDS.contains(&word))
}

/// Whether `part` is a word or two, with numbers and short codes, such as `us-east-1`.
fn is_plain(part: &str) -> bool {
    let mut words = 0;
    for piece in part.split(['-', '_', ' ']) {
        let is_number = piece.len() <= NUMBER_DIGITS_MAX && piece.chars().all(|c| c.is_ascii_digit());
        let is_code = piece.len() <= CODE_CHARS_MAX && piece.chars().all(|c| c.is_ascii_alphanumeric());
        if is_number {
            continue;
        }
        if !is_code && !is_word(piece) {
            return false;
        }
        words += 1;
    }
    words <= WORDS_MAX
}

fn is_word(piece: &str) -> bool {
    let is_one_case = piece.chars().skip(1).all(char::is_lowercase) || piece.chars().all(char::is_uppercase);
    piece.starts_with(char::is_alphabetic) && is_one_case && piece.chars().count() <= WORD_LETTERS_MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_told_from_secrets_by_form_and_by_name() {
        for value in ["production", "/bin/bash", "us-east-1", "1.12.3", "250000", "https://example.org/v2"] {
            assert!(!is_like_secret(["A", "AUTHOR"], value), "{value}");
        }
        for value in
            ["hunter2!", "9f86d081884c7d65", "qZxWvTrb", "one-two-three", "https://me:pw@example.org"]
        {
            assert!(is_like_secret(["A", "A"], value), "{value}");
        }
        assert!(is_like_secret(["A", "db_password"], "swordfish"));
        assert!(is_like_secret(["DEPLOY_KEY", "A"], "swordfish"));
        assert!(!is_like_secret(["KEY_FOLDER", "A"], env!("CARGO_MANIFEST_DIR")));
    }
}
