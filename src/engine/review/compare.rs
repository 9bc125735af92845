//! What differs between two contracts, in their covered fields and in the files that those refer to.
//!
//! A file is compared with the one that stood in its place, and never with a namesake in another field.

use std::collections::{HashMap, VecDeque};

use indexmap::IndexMap;

use super::covered::{Covered, Field, Reference, opened};
use super::texts::{NotShown, Texts, is_empty_folder};
use super::{UnifiedDiff, look_alikes};
use crate::value::{self, FileKind, FileRef};

/// How many new names are checked against as many that have gone, for being look-alikes.
const NAMES_MAX: usize = 30;

/// The fields that differ, and then the files.
pub(super) fn differences(texts: &mut Texts, old: &Covered, new: &Covered) -> Vec<UnifiedDiff> {
    let mut fields = Vec::new();
    let mut files = Vec::new();
    let removed = old.fields.keys().filter(|name| !new.fields.contains_key(*name));
    let mut names = GoneNames::new(removed.clone());
    for name in new.fields.keys().chain(removed) {
        let before = old.fields.get(name);
        let after = new.fields.get(name);
        if before.zip(after).is_some_and(|(before, after)| value::equal(&before.value, &after.value)) {
            continue;
        }
        let mut difference = field_difference(name, before, after);
        if before.is_none() {
            names.note_look_alike(&mut difference);
        }
        fields.push(difference);
        let references = |side: Option<&Field>| side.map(|field| field.references(name)).unwrap_or_default();
        for (before, after) in pair(references(before), references(after)) {
            files.extend(reference_differences(texts, before.as_ref(), after.as_ref()));
        }
    }
    fields.extend(files);
    fields
}

fn field_difference(name: &str, old: Option<&Field>, new: Option<&Field>) -> UnifiedDiff {
    match (old, new) {
        // Different values can read the same, as a script and a list of arguments can.
        (Some(old), Some(new)) if old.text == new.text => {
            UnifiedDiff::between(name, &format!("{:#}", old.value), &format!("{:#}", new.value))
        }
        _ => {
            let [old, new] = [old, new].map(|side| side.map_or("", |field| field.text.as_str()));
            UnifiedDiff::between(name, old, new)
        }
    }
}

/// Matches the references of one field before and after. One that was added or removed has no partner.
fn pair(mut old: Vec<Reference>, mut new: Vec<Reference>) -> Vec<(Option<Reference>, Option<Reference>)> {
    type Key = fn(&Reference) -> String;
    let same_file: Key = |found| format!("{:?}", (&found.pattern, &found.file));
    let same_place_and_name: Key = |found| format!("{:?}", (&found.place, &found.file.path));
    let same_list_and_name: Key = |found| format!("{:?}", (&found.pattern, &found.file.path));
    let same_place: Key = |found| found.place.clone();
    let mut keys = vec![same_place_and_name, same_list_and_name, same_place];
    if old.len() != new.len() {
        // Adding to a list, or removing from it, moves the other files without changing them.
        keys.insert(0, same_file);
    }

    let mut pairs = Vec::new();
    for key in keys {
        let mut waiting: HashMap<String, VecDeque<usize>> = HashMap::new();
        for (index, before) in old.iter().enumerate() {
            waiting.entry(key(before)).or_default().push_back(index);
        }
        let mut unmatched: Vec<_> = old.into_iter().map(Some).collect();
        for after in std::mem::take(&mut new) {
            match waiting.get_mut(&key(&after)).and_then(VecDeque::pop_front) {
                Some(index) => pairs.push((unmatched[index].take(), Some(after))),
                None => new.push(after),
            }
        }
        old = unmatched.into_iter().flatten().collect();
    }
    pairs.extend(new.into_iter().map(|after| (None, Some(after))));
    pairs.extend(old.into_iter().map(|before| (Some(before), None)));
    pairs
}

/// The differences between two files, or between the members of two folders.
fn reference_differences(
    texts: &mut Texts,
    old: Option<&Reference>,
    new: Option<&Reference>,
) -> Vec<UnifiedDiff> {
    if old.map(|old| &old.file) == new.map(|new| &new.file) {
        return Vec::new();
    }
    let members = |side: Option<&Reference>| -> IndexMap<String, FileRef> {
        let Some(Reference { file, .. }) = side else { return IndexMap::new() };
        let within = |member: &FileRef| member.path[file.path.trim_end_matches('/').len()..].to_owned();
        opened(texts.ledger, file).into_iter().map(|member| (within(&member), member)).collect()
    };
    let before = members(old);
    let after = members(new);
    let removed = || before.iter().filter(|(name, _)| !after.contains_key(*name));
    let mut names = GoneNames::new(removed().map(|(_, file)| &file.path));
    let mut found = Vec::new();
    for (name, file) in &after {
        let earlier = before.get(name);
        if earlier.is_some_and(|earlier| (earlier.sha256, earlier.kind) == (file.sha256, file.kind)) {
            continue;
        }
        let mut difference = file_difference(texts, &file.path, earlier, Some(file));
        if earlier.is_none() {
            names.note_look_alike(&mut difference);
        }
        found.push(difference);
    }
    found.extend(removed().map(|(_, file)| file_difference(texts, &file.path, Some(file), None)));
    for difference in &mut found {
        difference.field = new.or(old).map(|reference| reference.place.clone());
    }
    found
}

fn file_difference(
    texts: &mut Texts,
    path: &str,
    old: Option<&FileRef>,
    new: Option<&FileRef>,
) -> UnifiedDiff {
    let mut difference = UnifiedDiff::between(path, "", "");
    if old.map(|file| file.sha256) != new.map(|file| file.sha256) {
        let mut read = |side: Option<&FileRef>| match side.map(|file| (file, texts.read(file))) {
            None | Some((_, Err(NotShown::EmptyFolder))) => Ok(String::new()),
            Some((_, Ok(text))) => Ok(text),
            Some((file, Err(why))) => Err(format!("{} (sha256 {})", why.phrase(), file.sha256)),
        };
        let before = read(old);
        let after = read(new);
        // A side that is text is shown whole if the other cannot be.
        difference =
            UnifiedDiff::between(path, before.as_deref().unwrap_or(""), after.as_deref().unwrap_or(""));
        if let Err(why) = after {
            difference.note(&format!("The new content is not shown: it is {why}"));
        }
        if let Err(why) = before {
            difference.note(&format!("The old content is not shown: it is {why}"));
        }
    }
    match (old.map(kind_of), new.map(kind_of)) {
        (None, Some(kind)) => difference.note(&format!("Added: {kind}")),
        (Some(kind), None) => difference.note(&format!("Removed: {kind}")),
        (Some(was), Some(is)) if was != is => difference.note(&format!("It was {was}, and is {is}")),
        _ => {}
    }
    difference
}

fn kind_of(file: &FileRef) -> &'static str {
    match file.kind {
        FileKind::File => "a file",
        FileKind::Executable => "an executable file",
        FileKind::Link => "a symlink",
        FileKind::Folder if is_empty_folder(file) => "an empty folder",
        FileKind::Folder => "a folder",
    }
}

/// The names that one side has lost, for which a new name might pass.
struct GoneNames<'a> {
    names: Vec<&'a String>,
    checks_left: usize,
}

impl<'a> GoneNames<'a> {
    fn new(names: impl Iterator<Item = &'a String>) -> Self {
        Self { names: names.take(NAMES_MAX).collect(), checks_left: NAMES_MAX }
    }

    fn note_look_alike(&mut self, added: &mut UnifiedDiff) {
        if self.checks_left == 0 {
            return;
        }
        self.checks_left -= 1;
        for gone in &self.names {
            if let Some(how) = look_alikes::between_names(gone, &added.name) {
                added.note(&format!("This is another name than {gone}: {how}"));
                return;
            }
        }
    }
}
