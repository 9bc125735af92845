//! Stands in for the sandbox on systems other than Linux, which have none.

use std::{io, os::fd::OwnedFd, path::PathBuf, sync::Arc};

use super::Network;

pub(crate) enum Sandbox {}

impl Sandbox {
    pub fn new(_: Vec<Arc<OwnedFd>>, _: Network, _: &[(PathBuf, PathBuf)]) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn can_cover() -> io::Result<bool> {
        Ok(false)
    }
}
