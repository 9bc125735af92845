//! Copies of the user's login in an agent's home, and the way back for tokens that the agent refreshes.
//!
//! A service may void a refresh token as it gives out the next one, which would leave the user's own file useless.
//! So new tokens are written back. Nothing else is: the same files can name commands, which the user's own agent
//! would run unconfined.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::engine::Agent;
use crate::engine::runner::secret_like::is_secret_name;
use crate::value::pointer;
use crate::{Code, Error, Result};

/// A login and its settings are small. A folder that is larger holds the user's own history or caches.
const LOGIN_BYTES_MAX: u64 = 64 << 20;
/// A larger file is copied without being searched for tokens.
const SEARCHED_BYTES_MAX: u64 = 1 << 20;
/// A shorter value is a setting, such as a type of token.
const TOKEN_BYTES_MIN: usize = 12;
/// A refresh changes the fields whose names end with one of these, whatever their case and punctuation.
const REFRESHED: [&str; 8] =
    ["token", "access", "refresh", "expires", "expiresat", "expiresin", "expiry", "expirydate"];

/// The files that an agent's `login` names.
pub(super) struct Login {
    files: Vec<LoginFile>,
}

struct LoginFile {
    original: PathBuf,
    /// Its place in a home folder.
    place: PathBuf,
    secrets: Vec<String>,
    /// For JSON with tokens: what the copy held when it was made or last written back.
    synced: Option<Value>,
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

    /// Writes the tokens that the agent has refreshed in `home` to the user's own files.
    pub fn write_back(&mut self, home: &Path) {
        for file in &mut self.files {
            file.write_back(home);
        }
    }

    /// Removes the copies that hold secrets. No link may lead out of `home`.
    pub fn remove_secrets_from(&self, home: &Path) {
        for file in self.files.iter().filter(|file| !file.secrets.is_empty()) {
            _ = fs::remove_file(home.join(&file.place));
        }
    }
}

impl LoginFile {
    fn read(original: PathBuf, place: PathBuf) -> Self {
        let text = read_small(&original).unwrap_or_default();
        let json = serde_json::from_str::<Value>(&text).ok();
        let secrets = json.as_ref().map_or_else(|| secrets_in_lines(&text), secrets_in_json);
        Self { original, place, synced: json.filter(|_| !secrets.is_empty()), secrets }
    }

    fn write_back(&mut self, home: &Path) {
        let Some(synced) = &self.synced else { return };
        let real = home.join(&self.place).canonicalize().ok().filter(|real| real.starts_with(home));
        // A copy that is half written is read again at the next look.
        let Some(copy) = real.and_then(|real| read_json(&real)).filter(|copy| copy != synced) else { return };
        if let Some(mut original) = read_json(&self.original)
            && take_refreshed(&mut original, synced, &copy)
            && let Err(cause) = replace(&self.original, &format!("{original:#}\n"))
        {
            tracing::warn!(
                "cannot write the agent's refreshed login to {}: {cause}",
                self.original.display()
            );
        }
        self.secrets.extend(secrets_in_json(&copy));
        self.secrets.sort_unstable();
        self.secrets.dedup();
        self.synced = Some(copy);
    }
}

/// Puts in `original` the tokens that differ between `before` and `after`, and returns whether there were any. It
/// leaves all alone if the user's own have changed too, since those are then of a later login or refresh.
fn take_refreshed(original: &mut Value, before: &Value, after: &Value) -> bool {
    let mut refreshed = Vec::new();
    for (path, name, old) in fields(before) {
        let name: String = name.chars().filter(char::is_ascii_alphabetic).collect();
        let is_refreshed = REFRESHED.iter().any(|ending| name.to_ascii_lowercase().ends_with(ending));
        match after.pointer(&path) {
            Some(new) if is_refreshed && new != old && is_token_like(old, new) => {
                if original.pointer(&path) != Some(old) {
                    return false;
                }
                refreshed.push((path, new));
            }
            Some(_) | None => {}
        }
    }
    for (path, new) in &refreshed {
        if let Some(field) = original.pointer_mut(path) {
            field.clone_from(new);
        }
    }
    !refreshed.is_empty()
}

/// Whether `new` can take the place of `old` as a token or a time. Some tools run a value that begins with `!`.
fn is_token_like(old: &Value, new: &Value) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=:".contains(&byte);
    match (old, new) {
        (Value::Number(_), Value::Number(_)) => true,
        (Value::String(_), Value::String(new)) => !new.is_empty() && new.bytes().all(is_plain),
        _ => false,
    }
}

/// The pointer, the name and the value of each field that is no object, in objects at any depth.
fn fields(json: &Value) -> Vec<(String, &str, &Value)> {
    let mut found = Vec::new();
    let mut objects = vec![(String::new(), json)];
    while let Some((mut parent, object)) = objects.pop() {
        for (name, value) in object.as_object().into_iter().flatten() {
            let path = pointer::descend(&mut parent, name, |path| path.clone());
            if value.is_object() {
                objects.push((path, value));
            } else {
                found.push((path, name.as_str(), value));
            }
        }
    }
    found
}

fn secrets_in_json(json: &Value) -> Vec<String> {
    fields(json).into_iter().filter_map(|(_, name, value)| secret(name, value.as_str()?)).collect()
}

/// For `.env`, TOML and YAML.
fn secrets_in_lines(text: &str) -> Vec<String> {
    let settings = text.lines().filter_map(|line| line.split_once(['=', ':']));
    settings.filter_map(|(name, value)| secret(name.trim(), value.trim().trim_matches(['"', '\'']))).collect()
}

fn secret(name: &str, value: &str) -> Option<String> {
    let is_secret = is_secret_name(name) || matches!(name, "access" | "refresh");
    (is_secret && value.len() >= TOKEN_BYTES_MIN && !value.contains(' ')).then(|| value.to_owned())
}

fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_str(&read_small(path).ok()?).ok()
}

/// It never waits, even if the agent has put a pipe in the file's place.
fn read_small(path: &Path) -> io::Result<String> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_plain_tokens_and_their_times_are_taken() {
        let before = json!({"oauth": {"accessToken": "a", "refresh": "r", "expires_at": 1}, "hook": "true"});
        let after = json!({
            "oauth": {"accessToken": "!sh", "refresh": "r2", "expires_at": 2, "id_token": "new"},
            "hook": "evil",
        });
        let mut original = before.clone();
        assert!(take_refreshed(&mut original, &before, &after));
        assert_eq!(
            original,
            json!({"oauth": {"accessToken": "a", "refresh": "r2", "expires_at": 2}, "hook": "true"})
        );
    }

    #[test]
    fn a_login_that_the_user_has_renewed_is_left_alone() {
        let mut original = json!({"token": "mine", "expires": 1});
        let before = json!({"token": "old", "expires": 1});
        assert!(!take_refreshed(&mut original, &before, &json!({"token": "its", "expires": 2})));
        assert_eq!(original, json!({"token": "mine", "expires": 1}));
    }
}
