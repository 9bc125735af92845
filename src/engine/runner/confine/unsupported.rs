//! Stands in for Landlock on other systems, where no command can be confined.

use std::{io, os::fd::OwnedFd, path::Path};

use super::{Right, unavailable};
use crate::Result;

pub(super) enum Ruleset {}

pub(super) enum Rule {}

pub(super) fn require() -> Result<()> {
    Err(unavailable())
}

pub(in crate::engine::runner) fn guards_signals() -> bool {
    false
}

pub(super) fn guards_sockets() -> bool {
    false
}

impl Ruleset {
    pub fn for_command() -> Result<Self> {
        Err(unavailable())
    }

    pub fn for_reading() -> Result<Self> {
        Err(unavailable())
    }

    pub fn add(&self, _: &Rule) -> Result<()> {
        match *self {}
    }

    pub fn into_file(self) -> OwnedFd {
        match self {}
    }
}

impl Rule {
    pub fn open(_: &Path, _: Right) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
