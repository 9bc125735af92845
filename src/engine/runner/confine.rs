//! The Landlock rules under which a command runs. They limit writing, not reading.

use std::{os::fd::OwnedFd, path::Path};

use crate::{Code, Error, Result};

/// Files that ordinary tools write to.
#[cfg(target_os = "linux")]
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// A ruleset that allows writing only beneath `writable`, whose paths hold no symlink.
#[cfg(target_os = "linux")]
pub(super) fn rules<'p>(writable: impl IntoIterator<Item = &'p Path>) -> Result<OwnedFd> {
    use landlock::{ABI, AccessFs, CompatLevel, Compatible, PathBeneath};
    use landlock::{Ruleset, RulesetAttr, RulesetCreatedAttr};
    use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};

    // Before its third version Landlock lets anyone truncate any file, the ledger's included.
    let writing = AccessFs::from_write(ABI::V3);
    // With a device file of its own, root could write to the disk underneath the rules.
    let in_folder = writing & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    let on_file = writing & AccessFs::from_file(ABI::V3);

    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = required.handle_access(writing).and_then(Ruleset::create).map_err(|_| unavailable())?;
    // A link put in place since the path was checked must not lead the rule elsewhere.
    let open = |path: &Path| {
        openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    };
    let mut places: Vec<_> = DEVICES.iter().filter_map(|device| open(device.as_ref()).ok()).collect();
    for path in writable {
        places.push(open(path).map_err(|cause| Error::io(format_args!("open {}", path.display()), cause))?);
    }
    for place in places {
        let is_folder = fstat(&place).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir());
        let rule = PathBeneath::new(place, if is_folder { in_folder } else { on_file });
        ruleset = ruleset.add_rule(rule).map_err(|cause| Error::io("confine the command", cause))?;
    }
    Option::from(ruleset).ok_or_else(unavailable)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn rules<'p>(_: impl IntoIterator<Item = &'p Path>) -> Result<OwnedFd> {
    Err(unavailable())
}

fn unavailable() -> Error {
    Error::new(Code::CannotConfine, "confining a command takes Landlock, on Linux 6.2 or later")
}
