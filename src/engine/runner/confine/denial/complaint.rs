//! Reads one line of a log: which paths it names, and what the tool tried to do with them.

use std::path::Path;

const QUOTES: [(char, char); 4] = [('\'', '\''), ('"', '"'), ('‘', '’'), ('`', '\'')];
const SEPARATORS: [char; 10] = ['\'', '"', '`', '‘', '’', ':', '(', ')', ',', '\t'];

/// A line in which a tool says that it was denied something.
#[derive(Clone, Copy)]
pub(super) struct Complaint<'l>(pub &'l str);

impl<'l> Complaint<'l> {
    /// What may be paths, the last first. Many are mere words.
    pub fn candidates(self) -> impl Iterator<Item = &'l str> {
        // What follows the colon of a URL is no path.
        let pieces = self.0.rsplit(SEPARATORS).map(str::trim).filter(|piece| !piece.starts_with("//"));
        pieces.filter_map(move |piece| {
            let start =
                if piece.starts_with('/') { Some(0) } else { piece.find(" /").map(|space| space + 1) };
            // A path may hold spaces, or be followed by words.
            let rest = &piece[start.unwrap_or(0)..];
            let is_quoted =
                QUOTES.iter().any(|(open, close)| self.0.contains(&format!("{open}{rest}{close}")));
            let found = if is_quoted || start.is_some() && Path::new(rest).exists() {
                Some(rest)
            } else if start.is_some() {
                rest.split(' ').next()
            } else {
                rest.rsplit(' ').next()
            };
            found.filter(|named| !named.is_empty())
        })
    }

    /// Whether `word` stands where tools put the path that they were denied.
    pub fn is_about(self, word: &str) -> bool {
        let line = self.0.to_lowercase();
        let word = word.to_lowercase();
        for (open, close) in QUOTES {
            let quoted = format!("{open}{word}{close}");
            let is_from_node = line.contains("eacces: permission denied, ") && line.contains(&quoted);
            if is_from_node
                || line.contains(&format!("{quoted}: permission denied"))
                || line.contains(&format!("permission denied: {quoted}"))
            {
                return true;
            }
        }
        let Some((before, _)) = line.split_once(&format!(" {word}: permission denied")) else { return false };
        // Tools also put the name of a system call there, as in `Cannot open: Permission denied`.
        word.contains(['.', '/'])
            || before.contains(": line ") && before.ends_with(':')
            || ["cannot create", "open", "mkdir"].iter().any(|verb| before.ends_with(verb))
    }

    /// Whether the tool says that it was writing.
    pub fn is_of_writing(self) -> bool {
        self.has_word(&["create", "write", "writing", "touch", "truncate", "tee"])
    }

    /// Whether it was removing or renaming, which changes the folder around the path.
    pub fn is_of_removing(self) -> bool {
        self.has_word(&["remove", "unlink", "rmdir", "delete", "rename", "move"])
    }

    /// Whether it was making a folder.
    pub fn is_of_folder(self) -> bool {
        self.has_word(&["mkdir", "directory"])
    }

    /// Whether the file has a name that the tool made up, and that differs next time.
    pub fn is_of_temporary_file(self) -> bool {
        self.has_word(&["temporary", "mktemp", "mkstemp"])
    }

    fn has_word(self, words: &[&str]) -> bool {
        self.0.split([' ', ':', ',']).any(|found| words.iter().any(|word| found.eq_ignore_ascii_case(word)))
    }
}

/// Whether `text` holds one of the `phrases`, which are in lower case.
pub(super) fn says(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}
