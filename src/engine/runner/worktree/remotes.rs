//! The user's remotes, as a checkout gets them: their addresses, and no login.
//!
//! Every step that reads the checkout reads its settings. So a step that pushes brings its own secret.

use super::git::{Git, Setting, text};
use super::source::SourceRepository;
use crate::Result;

impl SourceRepository {
    /// The settings that give a checkout this repository's remotes. A key may have several values.
    pub fn remote_settings(&self) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        for name in self.git.line(&["remote"])?.lines() {
            // Git has applied `insteadOf` to these, so those rules, which often hold a token, stay behind.
            let Some(urls) = self.addresses(&["remote", "get-url", "--all", "--", name])? else { continue };
            let Some(push_urls) = self.addresses(&["remote", "get-url", "--all", "--push", "--", name])?
            else {
                continue;
            };
            let key = |field: &str| format!("remote.{name}.{field}");
            settings.extend(urls.iter().map(|url| (key("url"), url.clone())));
            if push_urls != urls {
                settings.extend(push_urls.into_iter().map(|url| (key("pushurl"), url)));
            }
            // Git fails if the remote has no such setting.
            let refspecs = self.git.line(&["config", "--get-all", &key("fetch")]).unwrap_or_default();
            settings.extend(refspecs.lines().map(|refspec| (key("fetch"), refspec.to_owned())));
        }
        Ok(settings)
    }

    /// Gives a new checkout the remotes, and their branches as the user last fetched them.
    pub fn copy_remotes(&self, checkout: &Git) -> Result<()> {
        let settings = self.remote_settings()?;
        if settings.is_empty() {
            return Ok(());
        }
        for (key, value) in &settings {
            checkout.run(&["config", "--add", "--", key, value])?;
        }
        let format = "--format=%(objectname) %(refname) %(symref)";
        let mut updates = String::new();
        for line in self.git.line(&["for-each-ref", format, "refs/remotes"])?.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [id, name, ""] => updates += &format!("update {name} {id}\n"),
                [_, name, target] => checkout.run(&["symbolic-ref", name, target])?,
                _ => {}
            }
        }
        checkout.feed(&["update-ref", "--stdin"], updates.into()).map(drop)
    }

    /// The addresses that git prints, as they must be in the checkout. `None` if one cannot be passed on.
    fn addresses(&self, question: &[&str]) -> Result<Option<Vec<String>>> {
        let Ok(printed) = self.git.line(question) else { return Ok(None) };
        let mut addresses = Vec::new();
        for address in printed.lines() {
            let is_path = address.split('/').next().is_some_and(|first| !first.contains(':'));
            if is_path && !address.starts_with('~') {
                // A relative path leads from the user's repository.
                addresses.push(text(&self.git.folder().join(address))?.to_owned());
                continue;
            }
            let Some(address) = without_login(address) else { return Ok(None) };
            addresses.push(address);
        }
        Ok(Some(addresses))
    }
}

/// The address with no password or token in it, or `None` if there is no telling where one would be.
fn without_login(address: &str) -> Option<String> {
    // What follows `HELPER::` means whatever that program likes, and may be a whole command.
    let helper = address.split_once("::").map(|(helper, _)| helper);
    if helper.is_some_and(|helper| !helper.contains(['/', '[', '@'])) {
        return None;
    }
    let Some((scheme, rest)) = address.split_once("://") else {
        // `USER@HOST:PATH` has no place for a password, but people write one all the same.
        let has_password = address.split_once('@').is_some_and(|(user, _)| user.contains(':'));
        return (!has_password).then(|| address.to_owned());
    };
    if scheme == "file" {
        return Some(address.to_owned());
    }
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    // A password with a slash in it ends the authority early.
    if path.contains('@') {
        return None;
    }
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let place = format!("{host}{path}");
    let place = place.split(['?', '#']).next().unwrap_or_default();
    // Over SSH the user is an account's name. Over HTTP it is often the token itself.
    match login.split(':').next() {
        Some(user) if scheme.contains("ssh") && !user.is_empty() => {
            Some(format!("{scheme}://{user}@{place}"))
        }
        _ => Some(format!("{scheme}://{place}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_login_or_is_left_out() {
        for (address, expected) in [
            ("https://aiko:hunter2@example.com/a.git", Some("https://example.com/a.git")),
            ("https://token@example.com:8443/a.git?token=x", Some("https://example.com:8443/a.git")),
            ("https://aiko:p@ss@example.com/a.git", Some("https://example.com/a.git")),
            ("ssh://git:hunter2@[::1]:22/a.git", Some("ssh://git@[::1]:22/a.git")),
            ("git@example.com:team/a.git", Some("git@example.com:team/a.git")),
            ("file:///srv/a@2.git", Some("file:///srv/a@2.git")),
            ("https://aiko:p/ss@example.com/a.git", None),
            ("aiko:hunter2@example.com:a.git", None),
            ("ext::tunnel --password hunter2 %S", None),
        ] {
            assert_eq!(without_login(address).as_deref(), expected, "{address}");
        }
    }
}
