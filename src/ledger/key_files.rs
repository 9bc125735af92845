//! Where this process's private keys lie, so that confinement can keep them from steps.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// The variable that names the signing key's file.
pub(crate) const SIGNING_KEY_VARIABLE: &str = "JOBLEDGER_SIGNING_KEY";

static NOTED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Where the signing key is kept unless another file is named.
pub(crate) fn default_signing_key() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("jobledger/signing.key"))
}

/// Records that this process has read a private key from `path`.
pub(crate) fn note(path: &Path) {
    NOTED.lock().extend(std::path::absolute(path).ok());
}

/// The signing keys, which need not exist, and the noted ones.
pub(crate) fn all() -> Vec<PathBuf> {
    let named = std::env::var_os(SIGNING_KEY_VARIABLE).map(PathBuf::from);
    NOTED.lock().iter().cloned().chain(named).chain(default_signing_key()).collect()
}
