//! Copies of the user's login in an agent's home, and the way between them for tokens that are refreshed.
//!
//! A service may void a refresh token as it gives out the next one, and end the whole login if the void one is used.
//! So new tokens go both ways. Nothing else is written back: the same files can name commands, which the user's own
//! agent would run unconfined.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, openat, renameat, unlinkat};
use serde_json::Value;

use super::tokens::{Refresh, secrets_in_json, secrets_in_text};
use crate::engine::Agent;
use crate::{Code, Error, Result};

/// A login and its settings are small. A folder that is larger holds the user's own history or caches.
const LOGIN_BYTES_MAX: u64 = 64 << 20;
/// A larger file is copied without being searched for tokens.
const SEARCHED_BYTES_MAX: u64 = 1 << 20;
/// The name under which a copy's new content is written, before it takes the copy's place.
const NEW_COPY: &str = ".jobledger-login";

/// The files that an agent's `login` names.
pub(super) struct Login {
    files: Vec<LoginFile>,
}

struct LoginFile {
    original: PathBuf,
    /// Its place in a home folder.
    place: PathBuf,
    secrets: Vec<String>,
    /// For JSON with secrets: its content, with the tokens that the original and the copy last had in common.
    synced: Option<Value>,
    has_warned: bool,
}

/// A file in a home where an agent may be at work. It is reached through no link, since we have all of the user's
/// rights and must not be led elsewhere.
struct HomeFile<'a> {
    folder: OwnedFd,
    name: &'a OsStr,
}

impl Login {
    /// Finds the files in the user's home, and the secrets in them.
    pub fn find(agent: &Agent) -> Result<Self> {
        let users_home = std::env::home_dir().unwrap_or_default();
        let mut files = Vec::new();
        let mut total_bytes = 0;
        for place in agent.login_places() {
            let top = users_home.join(place);
            if !top.exists() {
                return Err(Error::new(Code::NotGranted, format!("login: there is no {}", top.display()))
                    .with_hint("log in with the agent itself first, or correct the path in jobledger.yaml"));
            }
            for entry in walkdir::WalkDir::new(&top) {
                let entry = entry.map_err(|cause| Error::io("read the agent's login", cause))?;
                let Some(facts) = entry.path().metadata().ok().filter(fs::Metadata::is_file) else {
                    continue;
                };
                total_bytes += facts.len();
                if total_bytes > LOGIN_BYTES_MAX {
                    let message = format!("login: {} is over {} MiB", top.display(), LOGIN_BYTES_MAX >> 20);
                    return Err(Error::new(Code::TooLarge, message)
                        .with_hint("name only the files that hold the login and the settings"));
                }
                let place = entry.path().strip_prefix(&users_home).unwrap_or(place).to_owned();
                files.push(LoginFile::read(entry.into_path(), place));
            }
        }
        Ok(Self { files })
    }

    /// The user's own files.
    pub fn originals(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| &*file.original)
    }

    /// The secrets that the files hold or have held.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        self.files.iter().flat_map(|file| &file.secrets)
    }

    /// Gives `home` the user's present tokens, and the other files unless it has them. No link may lead out of it.
    pub fn copy_to(&self, home: &Path) -> Result<()> {
        for file in &self.files {
            let copy = home.join(&file.place);
            if file.secrets.is_empty() && copy.exists() {
                continue;
            }
            let copied = copy.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| {
                // The user's file may be read-only, and so then is an earlier copy.
                _ = fs::remove_file(&copy);
                fs::copy(&file.original, &copy)
            });
            copied.map_err(|cause| Error::io(format_args!("copy {}", file.original.display()), cause))?;
        }
        Ok(())
    }

    /// Gives the user's files the tokens that the agent has refreshed in `home`, and the agent those of the user.
    pub fn sync(&mut self, home: &Path) {
        for file in &mut self.files {
            if let Err(cause) = file.sync(home)
                && !std::mem::replace(&mut file.has_warned, true)
            {
                let path = file.original.display();
                tracing::warn!(
                    "cannot pass on the refreshed tokens of {path}, so you may have to log in again: {cause}"
                );
            }
        }
    }

    /// Removes the copies that hold secrets.
    pub fn remove_secrets_from(&self, home: &Path) {
        for file in self.files.iter().filter(|file| !file.secrets.is_empty()) {
            _ = HomeFile::at(home, &file.place).and_then(|copy| copy.remove());
        }
    }
}

impl LoginFile {
    fn read(original: PathBuf, place: PathBuf) -> Self {
        let text = File::open(&original).and_then(read_small).unwrap_or_default();
        let json = serde_json::from_str::<Value>(&text).ok();
        let name = place.file_name().unwrap_or_default().to_string_lossy();
        let secrets = json.as_ref().map_or_else(|| secrets_in_text(&name, &text), secrets_in_json);
        Self { original, place, synced: json.filter(|_| !secrets.is_empty()), secrets, has_warned: false }
    }

    /// What cannot be done now, as when a file is half written, is tried again at the next call.
    fn sync(&mut self, home: &Path) -> io::Result<()> {
        let Some(synced) = &mut self.synced else { return Ok(()) };
        let file = HomeFile::at(home, &self.place).ok();
        let copy = file.as_ref().and_then(|file| read_json(file.open()));
        let original = read_json(File::open(&self.original));
        self.secrets.extend(copy.iter().chain(&original).flat_map(secrets_in_json));
        self.secrets.sort_unstable();
        self.secrets.dedup();
        let (Some(file), Some(copy), Some(original)) = (file, copy, original) else { return Ok(()) };

        pass_on(synced, &copy, &original, |text| replace(&self.original, text))?;
        // The original that was read is out of date if that wrote it.
        let Some(original) = read_json(File::open(&self.original)) else { return Ok(()) };
        pass_on(synced, &original, &copy, |text| file.replace(text))
    }
}

impl<'a> HomeFile<'a> {
    fn at(home: &Path, place: &'a Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut folder = openat(CWD, home, flags, Mode::empty())?;
        for step in place.parent().into_iter().flatten() {
            folder = openat(&folder, step, flags, Mode::empty())?;
        }
        Ok(Self { folder, name: place.file_name().unwrap_or_default() })
    }

    /// It never waits, even if the agent has put a pipe in the file's place.
    fn open(&self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(openat(&self.folder, self.name, flags, Mode::empty())?.into())
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        _ = unlinkat(&self.folder, NEW_COPY, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        File::from(openat(&self.folder, NEW_COPY, flags, Mode::RUSR | Mode::WUSR)?)
            .write_all(text.as_bytes())?;
        Ok(renameat(&self.folder, NEW_COPY, &self.folder, self.name)?)
    }

    fn remove(&self) -> io::Result<()> {
        Ok(unlinkat(&self.folder, self.name, AtFlags::empty())?)
    }
}

/// If `source` has been refreshed since `synced`, writes `target` with the new tokens and notes them in `synced`.
fn pass_on(
    synced: &mut Value,
    source: &Value,
    target: &Value,
    write: impl FnOnce(&str) -> io::Result<()>,
) -> io::Result<()> {
    let Some(refresh) = Refresh::between(synced, source) else { return Ok(()) };
    let Some((target, common)) = refresh.applied_to(target).zip(refresh.applied_to(synced)) else {
        return Ok(());
    };
    write(&format!("{target:#}\n"))?;
    *synced = common;
    Ok(())
}

fn read_json(file: io::Result<File>) -> Option<Value> {
    serde_json::from_str(&file.and_then(read_small).ok()?).ok()
}

fn read_small(file: File) -> io::Result<String> {
    io::read_to_string(file.take(SEARCHED_BYTES_MAX))
}

/// Replaces a file's content at one stroke, and keeps its mode, its owner and any link to it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let real = path.canonicalize()?;
    let facts = real.metadata()?;
    let mut new = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(&real))?;
    new.write_all(text.as_bytes())?;
    std::os::unix::fs::fchown(&new, Some(facts.uid()), Some(facts.gid()))?;
    new.as_file().set_permissions(facts.permissions())?;
    new.as_file().sync_all()?;
    new.persist(real)?;
    Ok(())
}
