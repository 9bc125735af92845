//! The text that is searched for, in each form in which it may be stored.

use std::ops::Range;

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};

use crate::{Code, Error, Result};

const TEXT_BYTES_MAX: usize = 1024;
/// How many characters an excerpt has on each side of the match.
const CONTEXT_CHARS: usize = 40;
/// Any shorter run of hexadecimal digits is found in digests by chance.
const DIGEST_PART_MIN: usize = 8;

pub(super) struct Pattern {
    pub matcher: RegexMatcher,
    /// Whether a match within a digest can be meant.
    pub may_be_digest: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        let refuse = |fault: &str| {
            Error::new(Code::BadInput, format!("the text to search for {fault}"))
                .with_hint("give a word, or a few words from one line")
        };
        if text.trim().is_empty() {
            return Err(refuse("is blank"));
        }
        if text.contains('\n') {
            return Err(refuse("has a line break"));
        }
        if text.len() > TEXT_BYTES_MAX {
            return Err(refuse(&format!("is longer than {TEXT_BYTES_MAX} bytes")));
        }
        let composed = ComposingNormalizerBorrowed::new_nfc().normalize(text);
        let decomposed = DecomposingNormalizerBorrowed::new_nfd().normalize(text);
        let mut forms = Vec::new();
        for form in [text, &composed, &decomposed] {
            let json = serde_json::Value::from(form).to_string();
            forms.extend([form.to_owned(), json[1..json.len() - 1].to_owned()]);
        }
        forms.sort_unstable();
        forms.dedup();
        let matcher = RegexMatcherBuilder::new()
            .fixed_strings(true)
            .case_insensitive(!text.contains(char::is_uppercase))
            .line_terminator(Some(b'\n'))
            .build_many(&forms)
            .map_err(|cause| refuse(&format!("cannot be used: {cause}")))?;
        Ok(Self { matcher, may_be_digest: text.len() >= DIGEST_PART_MIN })
    }

    pub fn find(&self, bytes: &[u8]) -> Option<Range<usize>> {
        self.matcher.find(bytes).ok().flatten().map(|found| found.start()..found.end())
    }

    /// The first match, with what stands beside it on its line.
    pub fn excerpt(&self, bytes: &[u8]) -> Option<String> {
        let found = self.find(bytes)?;
        // No character is longer than four bytes.
        let reach = 4 * (CONTEXT_CHARS + 1);
        let before = String::from_utf8_lossy(&bytes[found.start.saturating_sub(reach)..found.start]);
        let after = String::from_utf8_lossy(&bytes[found.end..bytes.len().min(found.end + reach)]);
        let before: String = shortened(before.chars().rev()).into_iter().rev().collect();
        let after: String = shortened(after.chars()).into_iter().collect();
        Some(format!("{before}{}{after}", String::from_utf8_lossy(&bytes[found])).trim().to_owned())
    }
}

/// The first characters up to the end of the line, and `…` if the line has more.
fn shortened(characters: impl Iterator<Item = char>) -> Vec<char> {
    let on_line = characters.take_while(|character| !matches!(character, '\n' | '\r'));
    let mut kept: Vec<_> = on_line.take(CONTEXT_CHARS + 1).collect();
    if let Some(surplus) = kept.get_mut(CONTEXT_CHARS) {
        *surplus = '…';
    }
    kept
}
