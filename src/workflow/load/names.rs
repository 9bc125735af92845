//! The names of steps, inputs, outputs, files and metrics.
//!
//! A name may be in any script. It becomes part of job ids and paths, so it has no capitals and no
//! punctuation, and no two names of one map may look alike.

use std::borrow::Cow;
use std::collections::HashMap;

use icu_properties::CodePointSetData;
use icu_properties::props::{XidContinue, XidStart};

use super::Loader;
use crate::contract::Id;
use crate::workflow::findings::{Place, fault};
use crate::workflow::run::Edition;

/// In UTF-8, since that is what a file system counts.
const NAME_BYTES_MAX: usize = 100;
const CEL_WORDS: [&str; 4] = ["in", "true", "false", "null"];

/// The names of one map, by what each has in common with those that look like it.
pub(super) type SeenNames<'n> = HashMap<Cow<'n, str>, &'n str>;

impl Loader<'_> {
    /// Checks the keys of the map at `place`. `what` is one of them in words, such as "a step".
    pub(super) fn check_names<'n>(
        &mut self,
        what: &str,
        names: impl IntoIterator<Item = &'n String>,
        place: &Place,
    ) {
        let mut seen = SeenNames::new();
        for name in names {
            self.check_name(what, name, &mut seen, place);
        }
    }

    /// Checks one of those keys, after the ones in `seen`.
    pub(super) fn check_name<'n>(
        &mut self,
        what: &str,
        name: &'n str,
        seen: &mut SeenNames<'n>,
        map: &Place,
    ) {
        let fix = if self.edition == Edition::First { first_edition_fix(name) } else { fix(name) };
        if let Some(hint) = fix {
            self.findings.error(map.key(name), fault(format!("`{name}` cannot be the name of {what}"), hint));
        } else if let Some(other) = seen.insert(Id::lookalike_key(name), name) {
            let message = format!("`{name}` and `{other}` differ only in how Unicode writes them");
            self.findings.error(map.key(name), fault(message, "rename one of the two"));
        }
    }
}

/// How to mend a name, unless it is a good one.
fn fix(name: &str) -> Option<String> {
    if CEL_WORDS.contains(&name) {
        return Some("choose a name that is not a word of CEL".to_owned());
    }
    let plain = Id::plain_text(name);
    if plain != name {
        return Some(format!(
            "it has an invisible character, or is not in Unicode's composed form (NFC): write `{plain}`"
        ));
    }
    let is_letter = |c: char| c.is_alphabetic() && CodePointSetData::new::<XidStart>().contains(c);
    if !name.starts_with(is_letter) || name.len() > NAME_BYTES_MAX {
        return Some(format!("start with a letter, and use at most {NAME_BYTES_MAX} bytes of UTF-8"));
    }
    let is_allowed = |c: char| CodePointSetData::new::<XidContinue>().contains(c) && !c.is_uppercase();
    if !name.chars().all(is_allowed) {
        let mended = name.to_lowercase().replace(|c| !is_allowed(c), "_");
        return Some(format!("use letters that are not capitals, digits and `_`, as in `{mended}`"));
    }
    None
}

/// The same for a plan in a run of the first edition, whose record holds these very words.
fn first_edition_fix(name: &str) -> Option<String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if CEL_WORDS.contains(&name) {
        fix(name)
    } else if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || name.len() > NAME_BYTES_MAX {
        Some(format!(
            "start with a letter from a to z, and use at most {NAME_BYTES_MAX} of those, digits and `_`"
        ))
    } else if !name.chars().all(is_allowed) {
        let mended = name.to_lowercase().replace(|c| !is_allowed(c), "_");
        Some(format!("use a to z, digits and `_`, as in `{mended}`"))
    } else {
        None
    }
}
