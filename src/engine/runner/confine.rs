//! The Landlock rules under which a command runs. They limit writing, and reading only of what is hidden.
//!
//! Landlock can only allow. So a file is hidden by allowing everything beside it, and beside each folder
//! above it, as those stand when the command starts.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use crate::{Code, Error, Result};

/// Files that ordinary tools write to.
#[cfg(target_os = "linux")]
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// A ruleset that allows writing only beneath `writable`, and reading any file but those beneath `hidden`.
/// No path holds a symlink.
#[cfg(target_os = "linux")]
pub(super) fn rules<'p>(writable: impl IntoIterator<Item = &'p Path>, hidden: &[PathBuf]) -> Result<OwnedFd> {
    use landlock::{ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath};
    use landlock::{Ruleset, RulesetAttr, RulesetCreatedAttr};
    use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};

    // Before its third version Landlock lets anyone truncate any file, the ledger's included.
    let writing = AccessFs::from_write(ABI::V3);
    let reading = if hidden.is_empty() { BitFlags::empty() } else { AccessFs::ReadFile.into() };
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset =
        required.handle_access(writing | reading).and_then(Ruleset::create).map_err(|_| unavailable())?;

    // A link put in place since the path was checked must not lead the rule elsewhere.
    let open = |path: &Path| {
        openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    };
    let mut allow = |place: OwnedFd, rights: BitFlags<AccessFs>| {
        let is_folder = fstat(&place).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir());
        // With a device file of its own, root could write to the disk underneath the rules.
        let possible = if is_folder {
            !(AccessFs::MakeBlock | AccessFs::MakeChar)
        } else {
            AccessFs::from_file(ABI::V3)
        };
        let added = (&mut ruleset).add_rule(PathBeneath::new(place, rights & possible));
        added.map(drop).map_err(|cause| Error::io("confine the command", cause))
    };
    for device in DEVICES.iter().filter_map(|device| open(device.as_ref()).ok()) {
        allow(device, writing)?;
    }
    for path in writable {
        let place = open(path).map_err(|cause| Error::io(format_args!("open {}", path.display()), cause))?;
        allow(
            place,
            if hidden.iter().any(|hidden| hidden.starts_with(path)) { writing } else { writing | reading },
        )?;
    }
    for place in beside(hidden).filter_map(|path| open(&path).ok()) {
        allow(place, reading)?;
    }
    Option::from(ruleset).ok_or_else(unavailable)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn rules<'p>(_: impl IntoIterator<Item = &'p Path>, _: &[PathBuf]) -> Result<OwnedFd> {
    Err(unavailable())
}

/// The fewest files and folders that take in everything but `hidden`.
#[cfg(target_os = "linux")]
fn beside(hidden: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let above: std::collections::BTreeSet<_> =
        hidden.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    let entries = above.into_iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let is_apart = move |path: &PathBuf| {
        !hidden.iter().any(|hidden| hidden.starts_with(path) || path.starts_with(hidden))
    };
    entries.map(|entry| entry.path()).filter(is_apart)
}

fn unavailable() -> Error {
    Error::new(Code::CannotConfine, "confining a command takes Landlock, on Linux 6.2 or later")
}
