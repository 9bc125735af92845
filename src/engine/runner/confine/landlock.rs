//! Landlock rulesets. A ruleset denies each right that it handles, except beneath the places that allow it.
//!
//! The system calls are made here, because the `landlock` crate would examine every file again for every job.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::LazyLock;

use landlock::{ABI, Access as _, AccessFs, BitFlags, Scope};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};

use super::{Right, probe, unavailable};
use crate::engine::runner::resources;
use crate::{Error, Result};

const ASK_FOR_VERSION: u32 = 1;
const RULE_PATH_BENEATH: u32 = 1;

/// The kernel's version of Landlock, up to the last one whose rights are used here.
static VERSION: LazyLock<ABI> = LazyLock::new(|| {
    // SAFETY: with this flag the call reads no memory.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_FOR_VERSION) };
    ABI::from(version.min(9) as i32)
});

pub(super) struct Ruleset {
    file: OwnedFd,
    handled: BitFlags<AccessFs>,
}

/// An open file or folder, and what a command may do there.
pub(super) struct Rule {
    place: OwnedFd,
    rights: BitFlags<AccessFs>,
}

#[repr(C, packed)]
struct PathBeneath {
    allowed_access: u64,
    parent_fd: RawFd,
}

/// Fails unless the kernel can confine a command.
pub(super) fn require() -> Result<()> {
    // Before its third version Landlock lets anyone truncate any file, the ledger's included.
    if *VERSION >= ABI::V3 { Ok(()) } else { Err(unavailable()) }
}

/// Whether the kernel can keep a command's signals among its own processes.
pub(in crate::engine::runner) fn guards_signals() -> bool {
    *VERSION >= ABI::V6
}

/// Whether the kernel can tell a command's own Unix sockets from those of other processes.
pub(super) fn guards_sockets() -> bool {
    *VERSION >= ABI::V9
}

impl Ruleset {
    /// Denies reading, listing and writing. Where the kernel can, it also denies signals to other processes
    /// and connections to their Unix sockets.
    pub fn for_command() -> Result<Self> {
        // Executing a file takes reading it, and an `ioctl` takes opening the device.
        let handled = AccessFs::from_all(*VERSION) & !(AccessFs::Execute | AccessFs::IoctlDev);
        Self::new(handled, Scope::from_all(*VERSION))
    }

    /// Denies only the reading of files, as a second layer under a command's own ruleset.
    pub fn for_reading() -> Result<Self> {
        // Any ruleset stops files from moving between folders, unless it says otherwise.
        let ruleset = Self::new(AccessFs::ReadFile | AccessFs::Refer, BitFlags::EMPTY)?;
        ruleset.add(&Rule {
            place: open(Path::new("/"), OFlags::empty()).map_err(not_confined)?,
            rights: AccessFs::Refer.into(),
        })?;
        Ok(ruleset)
    }

    fn new(handled: BitFlags<AccessFs>, scopes: BitFlags<Scope>) -> Result<Self> {
        require()?;
        // The rights over files, those over ports, and the scopes. An older kernel takes zeros for what it lacks.
        let attributes = [handled.bits(), 0, scopes.bits()];
        // SAFETY: the array has the layout of `landlock_ruleset_attr`, and the stated size.
        let created = unsafe {
            libc::syscall(
                libc::SYS_landlock_create_ruleset,
                attributes.as_ptr(),
                size_of_val(&attributes),
                0u32,
            )
        };
        if created < 0 {
            return Err(not_confined(io::Error::last_os_error()));
        }
        // SAFETY: the call returned a new descriptor.
        Ok(Self { file: unsafe { OwnedFd::from_raw_fd(created as RawFd) }, handled })
    }

    pub fn add(&self, rule: &Rule) -> Result<()> {
        let allowed_access = (rule.rights & self.handled).bits();
        if allowed_access == 0 {
            return Ok(());
        }
        let beneath = PathBeneath { allowed_access, parent_fd: rule.place.as_raw_fd() };
        // SAFETY: the rule has the layout of `landlock_path_beneath_attr`, and both descriptors are open.
        let added = unsafe {
            libc::syscall(
                libc::SYS_landlock_add_rule,
                self.file.as_raw_fd(),
                RULE_PATH_BENEATH,
                &raw const beneath,
                0u32,
            )
        };
        if added < 0 { Err(not_confined(io::Error::last_os_error())) } else { Ok(()) }
    }

    pub fn into_file(self) -> OwnedFd {
        self.file
    }
}

impl Rule {
    /// A rule for `path`, which holds no symlink.
    pub fn open(path: &Path, right: Right) -> io::Result<Self> {
        let rights = match right {
            Right::List => AccessFs::ReadDir.into(),
            Right::Read => AccessFs::ReadFile | AccessFs::ReadDir,
            Right::Device => {
                AccessFs::ReadFile | AccessFs::ReadDir | AccessFs::WriteFile | AccessFs::Truncate
            }
            Right::Connect => AccessFs::ResolveUnix.into(),
            // With a device file of its own, root could write to the disk underneath the rules.
            Right::Write => {
                AccessFs::from_all(ABI::V9)
                    & !(AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::ResolveUnix)
            }
        };
        // Most places are folders, which this tells without a second call.
        if let Ok(place) = open(path, OFlags::DIRECTORY) {
            return Ok(Self { place, rights });
        }
        let place = open(path, OFlags::empty())?;
        let is_folder = FileType::from_raw_mode(fstat(&place)?.st_mode).is_dir();
        Ok(Self { place, rights: if is_folder { rights } else { rights & AccessFs::from_file(ABI::V9) } })
    }
}

/// A link put in place since the path was checked must not lead a rule elsewhere.
fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
    let opened = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    opened.map_err(io::Error::from).inspect_err(probe::note)
}

fn not_confined(cause: io::Error) -> Error {
    resources::explain("confine the command", &cause)
}
