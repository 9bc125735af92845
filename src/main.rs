use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

fn main() -> std::process::ExitCode {
    // SAFETY: there is no other thread yet.
    unsafe {
        conceal(c"JOBLEDGER");
        conceal(c"PGPASSWORD");
    }
    jobledger::cli::main()
}

/// Moves a variable out of the memory that `/proc/PID/environ` shows, which a step of root's can read.
///
/// # Safety
///
/// No other thread may be running.
unsafe fn conceal(name: &CStr) {
    let variable = OsStr::from_bytes(name.to_bytes());
    let Some(value) = std::env::var_os(variable) else { return };
    // SAFETY: the first value is writable, has this length, and is out of use once the second is set.
    unsafe {
        let first = libc::getenv(name.as_ptr());
        std::env::set_var(variable, &value);
        first.write_bytes(0, value.len());
    }
}
