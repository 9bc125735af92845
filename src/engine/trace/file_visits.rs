//! When a trace must follow a file again.
//!
//! A file is one node, though many jobs may have made or used the same bytes. Its users depend on when it was
//! made, and its maker on which run used it.

use std::collections::{HashMap, HashSet};

use super::node::Subject;
use crate::contract::Id;
use crate::value::Digest;

pub(super) enum FileVisits {
    /// The earliest position from which each file's users are wanted.
    Down(HashMap<Digest, u64>),
    /// Each file with each run for which its maker is wanted.
    Up(HashSet<(Digest, Option<Id>)>),
}

impl FileVisits {
    pub fn new(is_down: bool) -> Self {
        if is_down { Self::Down(HashMap::new()) } else { Self::Up(HashSet::new()) }
    }

    /// Notes a visit, and returns whether it is to a file and may find what the others do not.
    pub fn add(&mut self, subject: &Subject) -> bool {
        let Subject::File { file, at, user } = subject else { return false };
        match self {
            Self::Down(earliest) => {
                let is_earliest = earliest.get(&file.sha256).is_none_or(|known| at < known);
                if is_earliest {
                    earliest.insert(file.sha256, *at);
                }
                is_earliest
            }
            Self::Up(users) => users.insert((file.sha256, user.clone())),
        }
    }

    /// Whether a visit that was noted later finds all that this one would.
    pub fn is_outdone(&self, subject: &Subject) -> bool {
        match (self, subject) {
            (Self::Down(earliest), Subject::File { file, at, .. }) => {
                earliest.get(&file.sha256).is_some_and(|known| known < at)
            }
            _ => false,
        }
    }
}
