//! Looks through a folder that commands may read for what they must not: ledgers, job folders and logins.

use std::collections::VecDeque;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::home::{holds_credential, without_xml_comments};
use super::probe;
use super::withheld::{Reason, Withheld, ours};
use crate::engine::Host;

/// Folders that hold many files, and no project of the user's.
const NOT_SEARCHED: [&str; 4] = [".git", "node_modules", "site-packages", "__pycache__"];
/// The folders of installed programs that hold many files, and no project of the user's.
const NOT_SEARCHED_IN_INSTALLATIONS: [&str; 12] =
    ["bin", "sbin", "shims", "lib", "lib64", "libexec", "include", "share", "man", "pkg", "pkgs", "test"];
/// A folder with more names than this holds data, and reading them all would delay every step.
const NAMES_SEARCHED_MAX: usize = 5_000;
/// The last parts of the names of `.env` files that are written to be shared.
const SAMPLES: [&str; 6] = ["example", "sample", "template", "dist", "defaults", "schema"];
/// Files that hold nothing but logins.
const LOGIN_FILES: [&str; 3] = [".netrc", ".pgpass", ".git-credentials"];
/// Tools' settings, which may hold a registry's login.
const SETTINGS_FILES: [&str; 8] =
    [".npmrc", "npmrc", ".yarnrc.yml", ".pypirc", ".condarc", "pip.conf", "credentials.toml", "settings.xml"];
/// A larger file is not one that someone has saved a token in.
const TOKEN_FILE_BYTES_MAX: u64 = 4096;
/// A token of jobledger's is this, and then so many hexadecimal digits.
const TOKEN_PREFIX: &str = "jl_";
const TOKEN_DIGITS: usize = 64;

/// What kind of folder is searched, which decides how far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Area {
    /// A step's scope, or a grant.
    Given,
    /// A folder such as `/opt`, where people put projects beside programs.
    System,
    Toolchain,
}

impl Area {
    fn folders_max(self) -> usize {
        match self {
            Self::Given => 20_000,
            Self::System => 2_000,
            Self::Toolchain => 32,
        }
    }

    /// Whether to look into a folder of this name, which lies `depth` levels below the top.
    fn searches(self, name: &str, depth: usize) -> bool {
        let is_installed = NOT_SEARCHED_IN_INSTALLATIONS.contains(&name) || name.starts_with("linux-");
        let is_wanted = match self {
            Self::Given => true,
            // `/usr/local/src` holds projects, and `/usr/local/go/src` does not.
            Self::System => !is_installed && depth <= 4 && (name != "src" || depth == 1),
            Self::Toolchain => !is_installed && depth == 1,
        };
        is_wanted && !NOT_SEARCHED.contains(&name)
    }
}

/// What is to be withheld beneath `top`. The folders nearest the top are searched first.
pub(super) fn search(top: &Path, area: Area) -> Vec<Withheld> {
    let mut found = Vec::new();
    let mut queue = VecDeque::from([(top.to_owned(), 0)]);
    for _ in 0..area.folders_max() {
        let Some((folder, depth)) = queue.pop_front() else { break };
        for entry in probe::entries(&folder).take(NAMES_SEARCHED_MAX) {
            let name = entry.file_name();
            if let Some(reason) = ours(&name) {
                found.extend(real(&entry.path(), reason));
                if reason == Reason::Ledger {
                    found.extend(real(&folder.join(Host::FILE), Reason::Settings));
                }
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if area.searches(&name.to_string_lossy(), depth + 1) {
                    queue.push_back((entry.path(), depth + 1));
                }
            } else if is_private(&entry, &name.to_string_lossy(), area == Area::Given && depth == 0) {
                // A link to a sample withholds nothing, and one to a virtual environment is no file.
                let file = real(&entry.path(), Reason::Credentials);
                found.extend(file.filter(|file| file.path.is_file() && !is_sample(&file.path)));
            }
        }
    }
    found
}

/// Whether a file of settings holds a login, as opposed to a comment on one or a variable's name.
pub(super) fn has_login(settings: &Path) -> bool {
    let text = probe::text(settings).unwrap_or_default();
    let is_set = |line: &&str| !line.trim_start().starts_with(['#', ';']) && !line.contains("${");
    without_xml_comments(&text).lines().filter(is_set).any(holds_credential)
}

/// Whether a file holds credentials. Most are judged by their names alone, since opening each would be slow.
/// At the top of a scope, where people save a token under any name, every small one is read.
fn is_private(entry: &DirEntry, name: &str, is_at_top: bool) -> bool {
    if name == ".envrc" || name.ends_with(".env") || name.starts_with(".env.") || LOGIN_FILES.contains(&name)
    {
        return true;
    }
    let is_settings = SETTINGS_FILES.contains(&name);
    let is_key = name.ends_with(".key") || name.ends_with(".pem");
    let may_hold_token = is_at_top || name.to_ascii_lowercase().contains("token");
    if !is_settings && !is_key && !may_hold_token {
        return false;
    }
    let Some(facts) = fs::metadata(entry.path()).ok().filter(fs::Metadata::is_file) else { return false };
    // A key that everyone may read is a test's, as git checks those out.
    let is_secret_key = is_key && facts.mode() & 0o004 == 0;
    is_secret_key
        || is_settings && has_login(&entry.path())
        || may_hold_token && facts.len() <= TOKEN_FILE_BYTES_MAX && has_token(&entry.path())
}

fn has_token(file: &Path) -> bool {
    let text = probe::text(file).unwrap_or_default();
    let digits = |rest: &str| rest.bytes().take_while(u8::is_ascii_hexdigit).count();
    text.split(TOKEN_PREFIX).skip(1).any(|rest| digits(rest) == TOKEN_DIGITS)
}

fn real(path: &Path, reason: Reason) -> Option<Withheld> {
    Some(Withheld::new(path.canonicalize().ok()?, reason))
}

fn is_sample(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').any(|part| SAMPLES.contains(&part))
}
