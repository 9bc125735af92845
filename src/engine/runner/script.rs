//! Scripts: the interpreter of a `run` string, and script files that were saved in a form that cannot run.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{outage, process};
use crate::contract::Failure;
use crate::workflow::run::Edition;

/// Enough of a file to hold its first line.
const FIRST_LINE_BYTES_MAX: u64 = 512;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Runs before each command, and ends the script if SIGPIPE ended a writer in the last pipeline. Under
/// `pipefail`, `if cat big | grep -q word` would otherwise be false just when the word is found early.
/// A command that takes the status on purpose, as `|| true` does, is let through.
const BROKEN_PIPE_GUARD: &str = concat!(
    r#"{ [[ " ${PIPESTATUS[*]-} " != *" 141 "* || ! -o pipefail "#,
    r#"|| $BASH_COMMAND =~ ^(true|:)$|\$\?|PIPESTATUS ]] || exit 141; } 2>/dev/null"#
);

/// Found on the host's `PATH`, so that a step which sets its own still has a shell.
static BASH: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let mut folders: Vec<PathBuf> = std::env::var_os("PATH").iter().flat_map(std::env::split_paths).collect();
    folders.retain(|folder| folder.is_absolute());
    folders.push("/bin".into());
    process::find_among(folders, "bash".as_ref())
});

/// The program and arguments that run a `run` string. A script with a `#!` line is saved in `temporary`.
pub(super) fn command_for(
    edition: Edition,
    script: &str,
    temporary: &Path,
) -> Result<Vec<OsString>, Failure> {
    if edition == Edition::First {
        return Ok(["/bin/sh", "-c", script].map(OsString::from).into());
    }
    let Some(rest) = script.trim_start().strip_prefix("#!") else {
        let bash = BASH.clone().ok_or_else(|| {
            outage("a `run` string needs bash, which this host lacks; install it, or start the script with `#!/bin/sh -e`")
        })?;
        let arguments =
            ["--norc", "-e", "-o", "pipefail", "-c", &guarded(script), "bash"].map(OsString::from);
        return Ok([bash.into()].into_iter().chain(arguments).collect());
    };
    let file = temporary.join(".script");
    fs::write(&file, script.trim_start())
        .map_err(|cause| outage(format_args!("cannot save the script: {cause}")))?;
    // The line is read as Linux reads it, with at most one argument. Starting the interpreter here also
    // works where the temporary folder may not hold programs.
    let line = rest.lines().next().unwrap_or_default().trim();
    let words = line.splitn(2, [' ', '\t']).map(|word| OsString::from(word.trim()));
    Ok(words.chain([file.into()]).collect())
}

/// The script with what bash needs, beyond `-e -o pipefail`, to let no failure pass. Its lines keep their numbers.
fn guarded(script: &str) -> String {
    // The commands in `$(…)` stop at a failure too. Bash before 4.4 lacks the option.
    let errexit = if script.contains("$(") { "shopt -s inherit_errexit 2>/dev/null || :; " } else { "" };
    if !script.contains('|') {
        return format!("{errexit}{script}");
    }
    // The last line gives the guard a command to look before.
    format!("{errexit}set -T; trap '{BROKEN_PIPE_GUARD}' DEBUG; {script}\n\nexit")
}

/// A script file that Windows or an editor has saved in a form that stops it from running.
pub(super) struct UnrunnableScript {
    /// Names the file, the cause and the remedy.
    pub message: String,
    /// A shell takes a carriage return for part of the word before it, so the script may even seem to work.
    pub is_for_shell: bool,
    /// The command runs the file, as opposed to reading it as `dos2unix` or a linter would.
    pub is_started: bool,
}

/// The missaved scripts among the files that `argv` names, in the job's `assets` or from its `cwd`.
pub(super) fn unrunnable(argv: &[OsString], cwd: &Path, assets: Option<&Path>) -> Vec<UnrunnableScript> {
    let mut found = Vec::new();
    for command in simple_commands(argv) {
        let is_shell =
            |word: &String| word.ends_with("sh") || [".", "source", "exec"].contains(&word.as_str());
        let started = match command.first() {
            Some(first) if is_shell(first) && !first.ends_with(".sh") => {
                command.iter().skip(1).find(|word| !word.starts_with('-'))
            }
            first => first,
        };
        for word in command.iter().filter(|word| word.contains(['/', '.'])) {
            let in_assets = assets.zip(word.strip_prefix("$JOBLEDGER_ASSETS/"));
            let path = in_assets.map_or_else(|| cwd.join(word), |(assets, name)| assets.join(name));
            if path.starts_with(cwd) || assets.is_some_and(|assets| path.starts_with(assets)) {
                found.extend(inspect(&path, started == Some(word)));
            }
        }
    }
    found
}

/// The words of each command in the script that follows `-c`, or else those of `argv`. The script is split
/// roughly, since a file that is missed only goes without this help.
fn simple_commands(argv: &[OsString]) -> Vec<Vec<String>> {
    let words: Vec<String> = argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let Some(script) = words.iter().skip_while(|word| *word != "-c").nth(1) else { return vec![words] };
    let unquoted = script.replace(['"', '\'', '{', '}'], "");
    let commands = unquoted.split(['\n', ';', '&', '|', '(', ')']);
    commands.map(|command| command.split_whitespace().map(str::to_owned).collect()).collect()
}

fn inspect(path: &Path, is_started: bool) -> Option<UnrunnableScript> {
    if !path.is_file() {
        return None;
    }
    let mut start = Vec::new();
    File::open(path).ok()?.take(FIRST_LINE_BYTES_MAX).read_to_end(&mut start).ok()?;
    let unmarked = start.strip_prefix(BYTE_ORDER_MARK);
    let line = unmarked.unwrap_or(&start).split(|byte| *byte == b'\n').next()?;
    let has_interpreter = line.starts_with(b"#!");
    let is_for_shell = if has_interpreter {
        line.split(u8::is_ascii_whitespace).any(|word| word.ends_with(b"sh"))
    } else {
        path.extension().is_some_and(|extension| extension == "sh" || extension == "bash")
    };
    if !has_interpreter && !is_for_shell {
        return None;
    }
    let (fault, remedy) = if line.ends_with(b"\r") {
        ("has Windows line endings (CRLF)", "with LF")
    } else if unmarked.is_some() || start.starts_with(b"\xff\xfe") {
        ("starts with a byte order mark", "as UTF-8 without one")
    } else {
        return None;
    };
    let name = path.file_name()?.display();
    Some(UnrunnableScript {
        message: format!("the script `{name}` {fault}; save it {remedy}"),
        is_for_shell,
        is_started,
    })
}
