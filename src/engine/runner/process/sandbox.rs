//! The limits that a command puts on itself just before it executes its program.
//!
//! [`Sandbox::enter`] runs in the keeper's child, and keeps to the keeper's rules: it only makes system calls.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, ptr};

use libc::{sock_filter, sock_fprog};

use super::{ControlSocket, Network, Process};

/// What a confined command keeps of root's powers, to treat files and users as root does anywhere:
/// CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE and NET_RAW.
const CAPABILITIES_KEPT: u32 = 0b1111_1011 | (1 << 10) | (1 << 13);

/// How seccomp names this processor's calling convention.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") {
    0xc000_003e
} else if cfg!(target_arch = "aarch64") {
    0xc000_00b7
} else {
    0xc000_00f3
};

/// Everything that confines one command.
pub(crate) struct Sandbox {
    /// Landlock rulesets. The command may do only what all of them allow.
    layers: Vec<Arc<OwnedFd>>,
    /// A seccomp program, if the network is denied.
    filter: Vec<sock_filter>,
    /// In the order in which they are mounted.
    mounts: Vec<(CString, Mount)>,
    /// The lines that map the user and the group to themselves in a user namespace.
    id_maps: [String; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mount {
    /// A folder on the way to a covered path. As a mount point it cannot be renamed, which would carry that
    /// path to where the next job does not cover it.
    Pinned,
    CoveredFolder,
    CoveredFile,
}

impl Sandbox {
    /// Each of `covered` is a scope, and a path beneath it that the command must not reach.
    pub fn new(
        layers: Vec<Arc<OwnedFd>>,
        network: Network,
        covered: &[(PathBuf, PathBuf)],
    ) -> io::Result<Self> {
        let mut sandbox =
            Self { layers, filter: filter(network), mounts: Vec::new(), id_maps: Default::default() };
        if covered.is_empty() {
            return Ok(sandbox);
        }
        let paths: BTreeSet<&Path> = covered.iter().map(|(_, path)| &**path).collect();
        let mut mounts = BTreeMap::new();
        for (scope, path) in covered {
            if path.ancestors().skip(1).any(|above| paths.contains(above)) {
                continue;
            }
            let between =
                path.ancestors().skip(1).take_while(|above| above.starts_with(scope) && above != scope);
            mounts.extend(between.map(|folder| (folder, Mount::Pinned)));
            mounts.insert(path, if path.is_dir() { Mount::CoveredFolder } else { Mount::CoveredFile });
        }
        for (path, mount) in mounts {
            sandbox.mounts.push((CString::new(path.as_os_str().as_encoded_bytes())?, mount));
        }
        let ids = [rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()];
        sandbox.id_maps = ids.map(|id| format!("{id} {id} 1"));
        Ok(sandbox)
    }

    /// Whether a command can have paths covered here, which it finds out by trying.
    pub fn can_cover() -> io::Result<bool> {
        let covered = ["/dev/zero", "/sys"].map(|path| (PathBuf::from(path), PathBuf::from(path)));
        let sandbox = Self::new(Vec::new(), Network::Open, &covered)?;
        let process = Process {
            argv: ["/bin/sh", "-c", ":"].map(Into::into).into(),
            env: BTreeMap::new(),
            cwd: "/".into(),
            stdin: Vec::new(),
            rules: Some(sandbox),
            timeout: None,
            stdout_bytes: 0,
            stderr_bytes: 0,
        };
        Ok(process.run_on(ControlSocket::new()?, || ())?.status.success())
    }

    /// The descriptors that [`Self::enter`] needs open.
    pub(super) fn files(&self) -> impl Iterator<Item = RawFd> {
        self.layers.iter().map(|layer| layer.as_raw_fd())
    }

    /// Confines the calling process for good. If it returns false, `errno` says why.
    pub(super) fn enter(&self) -> bool {
        // SAFETY: the calls change only this process, and read only memory that `self` owns.
        unsafe {
            (self.mounts.is_empty()
                || self.enter_namespace() && self.mounts.iter().all(|(path, kind)| kind.mount(path)))
                && libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) == 0
                && give_up_capabilities()
                && self.files().all(|layer| libc::syscall(libc::SYS_landlock_restrict_self, layer, 0) == 0)
                && (self.filter.is_empty() || self.apply_filter())
        }
    }

    /// Gives the process mounts of its own, which never show outside. Only root can without a user namespace.
    unsafe fn enter_namespace(&self) -> bool {
        let [users, groups] = &self.id_maps;
        // SAFETY: the strings end with null, and the other pointers may be null.
        unsafe {
            let is_entered = libc::unshare(libc::CLONE_NEWNS) == 0
                || libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) == 0
                    && write(c"/proc/self/setgroups", "deny")
                    && write(c"/proc/self/uid_map", users)
                    && write(c"/proc/self/gid_map", groups);
            is_entered
                && libc::mount(
                    ptr::null(),
                    c"/".as_ptr(),
                    ptr::null(),
                    libc::MS_REC | libc::MS_SLAVE,
                    ptr::null(),
                ) == 0
        }
    }

    unsafe fn apply_filter(&self) -> bool {
        let program = sock_fprog { len: self.filter.len() as u16, filter: self.filter.as_ptr().cast_mut() };
        // SAFETY: the kernel only reads the program, which has the stated length.
        unsafe {
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &raw const program) == 0
        }
    }
}

impl Mount {
    fn mount(self, path: &CStr) -> bool {
        const READ_ONLY_WITHOUT_DEVICES: u64 = 0x1 | 0x4;
        let target = path.as_ptr();
        let bind = libc::MS_BIND | libc::MS_REC;
        // SAFETY: the strings end with null, and the array has the layout of `mount_attr`.
        unsafe {
            let is_mounted = match self {
                Self::Pinned => libc::mount(target, target, ptr::null(), bind, ptr::null()) == 0,
                Self::CoveredFolder => {
                    let tmpfs = c"tmpfs".as_ptr();
                    libc::mount(tmpfs, target, tmpfs, libc::MS_RDONLY, c"mode=0555".as_ptr().cast()) == 0
                }
                // Even root is refused a device on a mount that allows none.
                Self::CoveredFile => {
                    let attributes = [READ_ONLY_WITHOUT_DEVICES, 0, 0, 0];
                    libc::mount(c"/dev/null".as_ptr(), target, ptr::null(), bind, ptr::null()) == 0
                        && libc::syscall(
                            libc::SYS_mount_setattr,
                            libc::AT_FDCWD,
                            target,
                            0u32,
                            attributes.as_ptr(),
                            size_of_val(&attributes),
                        ) == 0
                }
            };
            // Another runner's folders may have gone since they were found.
            is_mounted
                || io::Error::last_os_error().raw_os_error() == Some(libc::ENOENT)
                    && libc::access(target, libc::F_OK) < 0
        }
    }
}

unsafe fn write(file: &CStr, text: &str) -> bool {
    // SAFETY: the path ends with null, and the text has the stated length. Executing closes the file.
    unsafe {
        let file = libc::open(file.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
        file >= 0 && libc::write(file, text.as_ptr().cast(), text.len()) >= 0
    }
}

/// Some capabilities reach around Landlock: PERFMON and SYS_ADMIN, for one, open any process's
/// environment, keys included. Under `no_new_privs`, executing a program brings none back.
fn give_up_capabilities() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    let mut this_thread = [VERSION_3, 0];
    // The effective, permitted and inheritable sets: their low halves, then their high halves.
    let mut sets = [[0u32; 3]; 2];
    // SAFETY: both arrays have the layout that this version of the calls takes.
    unsafe {
        libc::syscall(libc::SYS_capget, this_thread.as_mut_ptr(), sets.as_mut_ptr()) == 0 && {
            let kept = [sets[0].map(|set| set & CAPABILITIES_KEPT), [0; 3]];
            kept == sets || libc::syscall(libc::SYS_capset, this_thread.as_mut_ptr(), kept.as_ptr()) == 0
        }
    }
}

/// A seccomp program that refuses to make the sockets that `network` rules out. A command inherits none.
fn filter(network: Network) -> Vec<sock_filter> {
    // Offsets into `seccomp_data`. All three processors have an argument's low half first.
    const CALL: u32 = 0;
    const CONVENTION: u32 = 4;
    const FIRST_ARGUMENT: u32 = 16;
    const SECOND_ARGUMENT: u32 = 24;
    /// Calls from this number up are those of the x32 convention.
    const X32: u32 = 0x4000_0000;
    const SOCKET_TYPE_MASK: u32 = 0xf;

    if network == Network::Open {
        return Vec::new();
    }
    let instruction = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let skip_if = |value, count| instruction(libc::BPF_JMP | libc::BPF_JEQ, value, count, 0);
    let skip_unless = |value, count| instruction(libc::BPF_JMP | libc::BPF_JEQ, value, 0, count);
    let fail = |errno: i32| instruction(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0);
    let allow = instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
    let deny = fail(libc::EACCES);
    let unix_socket = if network == Network::UnixOnly { allow } else { deny };

    // Under another convention the calls have other numbers.
    let mut program = vec![load(CONVENTION), skip_if(ARCHITECTURE, 1), fail(libc::ENOSYS)];
    program.extend([load(CALL), instruction(libc::BPF_JMP | libc::BPF_JGE, X32, 0, 1), fail(libc::ENOSYS)]);
    // A ring makes sockets without a system call. Programs do without one when the kernel seems to lack it.
    program.extend([skip_unless(libc::SYS_io_uring_setup as u32, 1), fail(libc::ENOSYS)]);
    program.extend([skip_unless(libc::SYS_socket as u32, 4), load(FIRST_ARGUMENT)]);
    program.extend([skip_unless(libc::AF_UNIX as u32, 1), unix_socket, deny]);
    // A pair of stream sockets is only a pipe, but a datagram socket can send to any address.
    program.extend([skip_if(libc::SYS_socketpair as u32, 1), allow]);
    program.extend([load(FIRST_ARGUMENT), skip_if(libc::AF_UNIX as u32, 1), deny]);
    program
        .extend([load(SECOND_ARGUMENT), instruction(libc::BPF_ALU | libc::BPF_AND, SOCKET_TYPE_MASK, 0, 0)]);
    program.extend([
        skip_if(libc::SOCK_STREAM as u32, 2),
        skip_if(libc::SOCK_SEQPACKET as u32, 1),
        unix_socket,
        allow,
    ]);
    program
}
