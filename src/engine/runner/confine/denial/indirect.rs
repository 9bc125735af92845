//! Finds the denials that tools report as something else, or without the path.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::super::landlock;
use super::complaint::{Complaint, says};
use super::{Diagnosis, MissingRight};

impl Diagnosis<'_> {
    /// What the command lacks, if `line` says that something is missing which the user has.
    pub(super) fn lack_behind(&self, line: &str) -> Option<(PathBuf, MissingRight)> {
        if says(line, &["not a git repository"]) {
            return Some((self.unread_repository()?, MissingRight::Read));
        }
        if let Some((_, rest)) = line.split_once("No module named ") {
            let module = rest.trim_start_matches('\'').split(['\'', '.', ' ']).next()?;
            return Some((self.unread_editable_install(module)?, MissingRight::Read));
        }
        if says(line, &["no such file", "enoent"]) {
            let path =
                Complaint(line).candidates().find_map(|path| self.only_in_users_home(Path::new(path)))?;
            let lack = match self.reason_against(&path) {
                None | Some(super::Reason::Credentials) => MissingRight::Home,
                Some(reason) => MissingRight::Forbidden(reason),
            };
            return Some((path, lack));
        }
        None
    }

    /// Another process's socket that the step names, and may not use.
    pub(super) fn socket_in_script(&self) -> Option<PathBuf> {
        if !landlock::guards_sockets() {
            return None;
        }
        let words = self.script.split(|c: char| c.is_whitespace() || "'\"\\=:,;()".contains(c));
        let paths = words.filter(|word| word.contains(['/', '.'])).filter_map(|word| self.locate(word));
        let sockets = paths.filter(|path| path.metadata().is_ok_and(|facts| facts.file_type().is_socket()));
        let mut lacks = sockets.filter_map(|socket| self.lack_at(socket.to_str()?, Complaint("")));
        lacks.find(|(_, lack)| *lack == MissingRight::Connect).map(|(socket, _)| socket)
    }

    /// Git takes a repository that it cannot read for none at all.
    fn unread_repository(&self) -> Option<PathBuf> {
        let start = match &self.confinement.access.workdir {
            Some(workdir) => workdir,
            None if says(self.script, &["workspace"]) => &self.site.workspace,
            // The command was in its fresh folder, which really is in no repository.
            None => return None,
        };
        let top = start.ancestors().find(|folder| folder.join(".git").exists())?;
        let git = top.join(".git");
        if !self.can_read(&git) {
            return Some(top.to_owned());
        }
        // In a linked worktree or a submodule, `.git` is a file that points into another repository.
        let pointer = fs::read_to_string(git).ok()?;
        let own = top.join(pointer.strip_prefix("gitdir:")?.trim());
        let common = fs::read_to_string(own.join("commondir")).unwrap_or_default();
        let repository = own.join(common.trim()).canonicalize().ok()?;
        self.is_grantable(&repository).then_some(repository)
    }

    /// Python skips a folder that it cannot list, such as the source of a package from `pip install -e`.
    fn unread_editable_install(&self, module: &str) -> Option<PathBuf> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut prefixes: Vec<PathBuf> = std::env::split_paths(&path).map(|bin| bin.join("..")).collect();
        prefixes.push(self.site.workspace.join(".venv"));
        for prefix in prefixes {
            let pythons = entries(&prefix.join("lib")).filter(|folder| name_of(folder).starts_with("python"));
            for file in pythons.flat_map(|python| entries(&python.join("site-packages"))) {
                if let Some(source) = source_of(module, &file).and_then(|source| source.canonicalize().ok())
                    && self.is_grantable(&source)
                {
                    return Some(source);
                }
            }
        }
        None
    }

    /// Whether the command cannot read `path`, and a scope or a grant would let it.
    fn is_grantable(&self, path: &Path) -> bool {
        !self.can_read(path) && self.reason_against(path).is_none()
    }

    /// The user's own file, for one that the command missed at `path` in its home.
    fn only_in_users_home(&self, path: &Path) -> Option<PathBuf> {
        let name =
            path.strip_prefix(&self.confinement.access.home).ok().filter(|name| *name != Path::new(""))?;
        Some(self.confinement.survey.home.as_ref()?.join(name)).filter(|users| users.exists())
    }
}

/// Where a `file` in `site-packages` tells Python to find `module`, if it does.
fn source_of(module: &str, file: &Path) -> Option<PathBuf> {
    let name = name_of(file);
    if name.ends_with(".pth") {
        let text = fs::read_to_string(file).ok()?;
        let has_module =
            |folder: &PathBuf| folder.join(module).is_dir() || folder.join(format!("{module}.py")).exists();
        return text.lines().map(PathBuf::from).filter(|folder| folder.is_absolute()).find(has_module);
    }
    // Setuptools writes a finder with a mapping such as `{'name': '/path/name'}`.
    if name.starts_with("__editable__") && name.ends_with("_finder.py") {
        let text = fs::read_to_string(file).ok()?;
        let (_, rest) = text.split_once(&format!("'{module}': '"))?;
        let source = PathBuf::from(rest.split('\'').next()?);
        return Some(if source.is_dir() { source } else { source.with_extension("py") });
    }
    None
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
