//! A confined command's own `HOME`, and the user's settings that follow it there.
//!
//! The job's temporary folder serves as its home, so that no job pays for another folder. Proxies, mirrors,
//! certificates and the user's name in git come along as copies that hold no credential.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{fs, io};

use regex::Regex;

use super::probe;
use crate::engine::runner::{Executor, FreshFolder};
use crate::{Error, Result};

/// A tool's settings file.
struct SettingsFile {
    /// Where the user may have it, under their home folder. Of several, the first that exists counts.
    names: &'static [&'static str],
    /// The variable that names another file. Without one, each job's home gets a copy under the first name.
    variable: Option<&'static str>,
}

const FILES: [SettingsFile; 7] = [
    SettingsFile { names: &[".config/pip/pip.conf", ".pip/pip.conf"], variable: Some("PIP_CONFIG_FILE") },
    SettingsFile { names: &[".condarc", ".mambarc"], variable: Some("CONDARC") },
    SettingsFile { names: &[".config/go/env"], variable: Some("GOENV") },
    // Our copy is npm's global file, which leaves a step free to write a `~/.npmrc` of its own.
    SettingsFile { names: &[".npmrc"], variable: Some(NPM_VARIABLE) },
    SettingsFile { names: &[".config/uv/uv.toml"], variable: None },
    SettingsFile { names: &[".cargo/config.toml", ".cargo/config"], variable: None },
    SettingsFile { names: &[".m2/settings.xml"], variable: None },
];
const NPM_VARIABLE: &str = "NPM_CONFIG_GLOBALCONFIG";
/// The global files that the copy of `~/.npmrc` takes the place of.
const NPM_GLOBAL_FILES: [&str; 3] = ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"];

/// The variables that lead a tool to what is installed under the user's home, each with its usual folder.
const INSTALLED: [(&str, &str); 6] = [
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("RBENV_ROOT", ".rbenv"),
    ("VOLTA_HOME", ".volta"),
];
/// The packages that the user has downloaded. A tool cannot add to them, so only an offline command gets them.
const CACHES: [&str; 4] = [".cargo/registry", ".cargo/git", "go/pkg/mod", ".m2/repository"];

/// The user's own settings in git that a command gets. The system's come along whole.
static GIT_CARRIED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^((user|author|committer)\.(name|email)|https?\.(.*\.)?(proxy|sslcainfo|sslcapath|sslverify)|url\..*|safe\..*|init\.defaultbranch|filter\.lfs\..*|core\.(autocrlf|eol|excludesfile|attributesfile))$",
    )
});
/// Words that mark a setting as a login. Conda's addresses hold a token after `/t/`.
const LOGIN_WORDS: [&str; 12] = [
    "token",
    "passw",
    "passphrase",
    "secret",
    "_auth",
    "authoriz",
    "extraheader",
    "apikey",
    "api_key",
    "api-key",
    "private key",
    "/t/",
];
/// The settings that lead a tool to write in the user's home, where a command cannot.
const OUTPUT_FOLDERS: [&str; 9] =
    ["cache", "cache-dir", "prefix", "store-dir", "target-dir", "GOPATH", "GOBIN", "GOCACHE", "GOMODCACHE"];
/// The parts of Maven's settings that are left out: logins and the local repository.
static MAVEN_PRIVATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?s)<servers>.*?</servers>|<password>.*?</password>|<localRepository>.*?</localRepository>")
});
/// The settings that name a file of certificates, or of git's patterns.
const NAMING_FILES: [&str; 8] =
    ["cafile", "cert", "cainfo", "ssl_verify", "sslcainfo", "sslcapath", "excludesfile", "attributesfile"];

/// What every confined command gets of the user's settings.
#[derive(Default)]
pub(super) struct ToolSettings {
    /// Holds the copies that variables lead to.
    folder: Option<FreshFolder>,
    variables: BTreeMap<OsString, OsString>,
    /// The copies that each job's home gets, by their paths in it.
    files: Vec<(&'static str, String)>,
    /// The files that the settings name, which a command must be able to read.
    pub named_files: Vec<PathBuf>,
}

impl ToolSettings {
    pub fn gather(executor: &Executor, home: Option<&Path>) -> Result<Self> {
        let mut settings = Self::default();
        let Some(home) = home else { return Ok(settings) };
        for (variable, usual) in INSTALLED {
            let usual = Some(home.join(usual)).filter(|folder| folder.is_dir());
            let folder = std::env::var_os(variable).or(usual.map(OsString::from));
            settings.variables.extend(folder.map(|folder| (variable.into(), folder)));
        }
        // `pip install --user` puts programs in `~/.local/bin`, and Python finds their packages through the home.
        let mut libraries = probe::entries(&home.join(".local/lib"));
        if libraries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python")) {
            settings.variables.insert("PYTHONUSERBASE".into(), home.join(".local").into());
            settings.named_files.push(home.join(".local/lib"));
        }
        for file in &FILES {
            let Some(text) = file.read(home) else { continue };
            let copy = without_credentials(&text);
            settings.note_named_files(&copy);
            match file.variable {
                Some(variable) => settings.share(executor, variable, &copy)?,
                None => settings.files.push((file.names[0], copy)),
            }
        }
        if let Some(copy) = git_settings(home, &executor.paths.workspace) {
            settings.note_named_files(&copy);
            // Our copy is git's system file, which leaves a step free to use `git config --global`.
            settings.share(executor, "GIT_CONFIG_SYSTEM", &copy)?;
        }
        Ok(settings)
    }

    /// The folder of copies, which every command can read.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(|folder| &*folder.path)
    }

    /// False once something has cleaned the temporary folder.
    pub fn exist(&self) -> bool {
        self.folder().is_none_or(Path::exists)
    }

    /// The variables of a command whose home is `home`.
    pub fn variables(&self, home: &Path) -> BTreeMap<OsString, OsString> {
        let mut variables = self.variables.clone();
        variables.insert("HOME".into(), home.into());
        // The JVM reads neither `HOME` nor `TMPDIR`.
        let options = format!(r#"-Duser.home="{0}" -Djava.io.tmpdir="{0}""#, home.display());
        variables.insert("JAVA_TOOL_OPTIONS".into(), options.into());
        variables
    }

    /// Fills a job's `home`. Each of the `given` paths in the user's home gets a link in the same place, where
    /// tools look for it.
    pub fn fill_home<'p>(
        &self,
        home: &Path,
        users_home: &Path,
        given: impl Iterator<Item = &'p PathBuf>,
    ) -> io::Result<()> {
        let mut links: Vec<_> =
            given.filter_map(|path| Some((place_in_home(path, users_home)?, path))).collect();
        links.sort();
        let mut linked: Vec<&Path> = Vec::new();
        // Writing beneath a link would write in the user's own folder.
        for (name, target) in &links {
            if linked.iter().any(|link| name.starts_with(link)) {
                continue;
            }
            match symlink(target, with_folder(home, name)?) {
                // An agent's home has its login, and what its earlier jobs left.
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
                made => {
                    made?;
                    linked.push(name);
                }
            }
        }
        for (name, text) in &self.files {
            if !linked.iter().any(|link| Path::new(name).starts_with(link)) {
                fs::write(with_folder(home, Path::new(name))?, text)?;
            }
        }
        Ok(())
    }

    /// Saves a copy for all commands, and has `variable` name it.
    fn share(&mut self, executor: &Executor, variable: &str, text: &str) -> Result<()> {
        let folder = match &self.folder {
            Some(folder) => folder,
            None => self.folder.insert(executor.fresh_folder()?),
        };
        // Conda takes only a file whose name it knows, such as `condarc`.
        let file = folder.path.join(variable.to_lowercase());
        fs::write(&file, text).map_err(|cause| Error::io(format_args!("write {}", file.display()), cause))?;
        self.variables.insert(variable.into(), file.into());
        Ok(())
    }

    fn note_named_files(&mut self, settings: &str) {
        for (name, value) in settings.lines().map(setting) {
            if NAMING_FILES.contains(&name) && value.starts_with('/') {
                self.named_files.push(value.into());
            }
        }
    }
}

impl SettingsFile {
    fn read(&self, home: &Path) -> Option<String> {
        let moved = self.variable.filter(|name| *name != NPM_VARIABLE).and_then(std::env::var_os);
        let usual = self.names.iter().map(|name| in_users_home(home, name));
        let text = moved.map(PathBuf::from).into_iter().chain(usual).find_map(probe::text)?;
        if self.variable != Some(NPM_VARIABLE) {
            return Some(text);
        }
        let global = NPM_GLOBAL_FILES.iter().filter_map(probe::text);
        Some(global.chain([text]).collect::<Vec<_>>().join("\n"))
    }
}

/// The user's downloaded packages.
pub(super) fn caches(home: &Path) -> impl Iterator<Item = PathBuf> {
    CACHES.iter().map(|name| in_users_home(home, name)).filter(|folder| folder.is_dir())
}

/// Whether a line of settings, or a variable's value, may hold a login.
pub(in crate::engine::runner) fn holds_credential(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    // An address has its login before an `@`, and npm has a scope after one.
    let has_login = |word: &str| {
        let address = word.split_once("://").map_or(word, |(_, rest)| rest);
        let login = address.split('/').next().and_then(|host| host.split_once('@'));
        login.is_some_and(|(login, _)| login.contains(':') || word.contains("://") && login != "git")
    };
    LOGIN_WORDS.iter().any(|word| line.contains(word))
        || line.split([' ', ',', '|', '"', '\'']).any(has_login)
}

/// The text without its `<!-- -->`, in which Maven's own settings show sample passwords.
pub(super) fn without_xml_comments(text: &str) -> String {
    let mut parts = text.split("<!--");
    let first = parts.next();
    let after_comments = parts.filter_map(|part| Some(part.split_once("-->")?.1));
    first.into_iter().chain(after_comments).collect()
}

/// Where the user has what usually lies at `name` in a home folder.
fn in_users_home(home: &Path, name: &str) -> PathBuf {
    for (folder, variable) in [(".cargo/", "CARGO_HOME"), (".config/", "XDG_CONFIG_HOME")] {
        if let Some((rest, moved)) = name.strip_prefix(folder).zip(std::env::var_os(variable)) {
            return Path::new(&moved).join(rest);
        }
    }
    home.join(name)
}

/// The opposite of [`in_users_home`].
fn place_in_home(path: &Path, users_home: &Path) -> Option<PathBuf> {
    if let Some(rest) = std::env::var_os("CARGO_HOME").and_then(|moved| path.strip_prefix(moved).ok()) {
        return Some(Path::new(".cargo").join(rest).components().collect());
    }
    let name = path.strip_prefix(users_home).ok()?;
    (name != Path::new("")).then(|| name.to_owned())
}

/// The path of `name` in `home`, once the folder that holds it exists.
fn with_folder(home: &Path, name: &Path) -> io::Result<PathBuf> {
    let path = home.join(name);
    if let Some(folder) = path.parent().filter(|folder| *folder != home) {
        fs::create_dir_all(folder)?;
    }
    Ok(path)
}

/// The name and the value on a line of settings, in any of the tools' formats.
fn setting(line: &str) -> (&str, &str) {
    let (name, value) = line.split_once(['=', ':']).unwrap_or_default();
    (name.trim(), value.trim().trim_matches(['"', '\'']))
}

fn without_credentials(settings: &str) -> String {
    let mut settings = settings.to_owned();
    if settings.trim_start().starts_with('<') {
        settings = MAVEN_PRIVATE.replace_all(&without_xml_comments(&settings), "").into_owned();
    }
    let mut copy = String::new();
    for line in settings.lines() {
        // An old password is often left in a comment.
        let is_comment = line.trim_start().starts_with(['#', ';']);
        if !is_comment && !holds_credential(line) && !OUTPUT_FOLDERS.contains(&setting(line).0) {
            copy += line;
            copy.push('\n');
        }
    }
    copy
}

/// A file of the settings that git uses in `workspace`, if the user has any of their own.
fn git_settings(home: &Path, workspace: &Path) -> Option<String> {
    let moved = std::env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from);
    let usual = [".gitconfig", ".config/git"].map(|name| in_users_home(home, name));
    if !moved.iter().chain(&usual).any(|file| file.exists()) {
        return None;
    }
    // Git is asked, since the user's name often stands in an included file.
    let mut git = Command::new("git");
    git.args(["config", "--list", "--show-scope", "-z"]).current_dir(workspace).stderr(Stdio::null());
    let listing = String::from_utf8_lossy(&git.output().inspect_err(probe::note).ok()?.stdout).into_owned();
    let records: Vec<&str> = listing.split('\0').collect();
    let mut copy = String::new();
    // Git would look for these under the command's home. A setting that names others comes later, and wins.
    for (name, usual) in
        [("excludesfile", ".config/git/ignore"), ("attributesfile", ".config/git/attributes")]
    {
        let file = in_users_home(home, usual);
        if file.is_file() {
            copy += &format!("[core]\n{name} = {}\n", git_quoted(&file.to_string_lossy()));
        }
    }
    for [scope, record] in records.as_chunks().0 {
        let (key, value) = record.split_once('\n').unwrap_or((record, "true"));
        let is_carried = *scope == "system" && !key.starts_with("include")
            || *scope == "global" && GIT_CARRIED.is_match(key);
        // An author's name and address are no login, whatever they look like.
        let is_login = !key.ends_with(".name")
            && !key.ends_with(".email")
            && holds_credential(&format!("{key} {value}"));
        if !is_carried || is_login {
            continue;
        }
        let (section, name) = key.rsplit_once('.')?;
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", git_quoted(subsection)),
            None => section.to_owned(),
        };
        let value = match value.strip_prefix("~/") {
            Some(rest) => home.join(rest).to_string_lossy().into_owned(),
            None => value.to_owned(),
        };
        copy += &format!("[{header}]\n{name} = {}\n", git_quoted(&value));
    }
    Some(copy)
}

fn git_quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}
