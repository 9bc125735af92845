//! Reads `jobledger.yaml` again when it has changed.
//!
//! The settings in force are replaced whole, and only by a file that is sound.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, RwLock};

use super::{Executor, Runner, offload};
use crate::engine::Host;
use crate::value::parse_json_or_yaml;
use crate::{Code, Error, Result};

/// The coarsest clock of a file system. Two writes within this time may leave the same timestamp.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);

/// The settings in force.
pub(super) struct SettingsCell {
    current: RwLock<ActiveSettings>,
    /// Held during a reload, so that an older reading never replaces a newer one.
    reloading: Mutex<()>,
}

struct ActiveSettings {
    executor: Arc<Executor>,
    /// The file that the settings came from. `None` if a program gave them.
    file: Option<FileVersion>,
}

/// Tells, without opening the settings file, whether it may have changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileVersion {
    /// The file's number and the time of its last change, if it exists.
    stamp: Option<(u64, SystemTime)>,
    /// The file was so new that another write might not change its stamp.
    is_recent: bool,
}

impl Runner {
    /// Reads `jobledger.yaml` again if it has changed. Jobs that have started keep the settings that they
    /// began with.
    ///
    /// If the file is broken, the settings stay as they were and this returns the error, until it is mended.
    pub fn reload(&self) -> Result<()> {
        let _reloading = self.settings.reloading.lock();
        let Some(version) = self.unread_version() else { return Ok(()) };
        let root = self.shared.ledger.root();
        let mut host = Host::load(root)?;
        let old = self.executor();
        if *old.host != Host::default() && host == Host::default() {
            require_content(&root.join(Host::FILE))?;
        }
        // Open runs find their folders from the workspace, so it stays as it was until the process ends.
        host.workspace.clone_from(&old.host.workspace);

        let old_stamp = self.settings.current.read().file.and_then(|file| file.stamp);
        // A new executor would survey the machine again, so an untouched file keeps the old one.
        let executor = if old_stamp == version.stamp && *old.host == host {
            old
        } else {
            let models = host.models()?.continuing(&old.models);
            Arc::new(Executor::new(self.shared.clone(), host, models)?)
        };
        *self.settings.current.write() = ActiveSettings { executor, file: Some(version) };
        Ok(())
    }

    /// As [`Self::reload`], for async code. While the file is unchanged it only reads the file's timestamp.
    pub async fn refresh(&self) -> Result<()> {
        if self.unread_version().is_none() {
            return Ok(());
        }
        let runner = self.clone();
        offload(move || runner.reload()).await?
    }

    /// The executor for a job that begins at this moment.
    pub(super) fn executor(&self) -> Arc<Executor> {
        self.settings.current.read().executor.clone()
    }

    /// The file's present version, unless the settings in force are known to be its content.
    fn unread_version(&self) -> Option<FileVersion> {
        let known = self.settings.current.read().file?;
        let present = FileVersion::of(self.shared.ledger.root());
        if known == present && !known.is_recent { None } else { Some(present) }
    }
}

impl SettingsCell {
    pub(super) fn new(executor: Executor, file: Option<FileVersion>) -> Self {
        let current = ActiveSettings { executor: Arc::new(executor), file };
        Self { current: RwLock::new(current), reloading: Mutex::default() }
    }
}

impl FileVersion {
    /// To be taken before the file in `root` is read, so that a write in between is noticed.
    pub(super) fn of(root: &Path) -> Self {
        let path = root.join(Host::FILE);
        // `Host::load` refuses the other spelling, so its appearance is a change too.
        let Ok(facts) = path.metadata().or_else(|_| path.with_extension("yml").metadata()) else {
            return Self { stamp: None, is_recent: false };
        };
        let since_epoch = Duration::new(facts.ctime().unsigned_abs(), facts.ctime_nsec() as u32);
        let changed = SystemTime::UNIX_EPOCH + since_epoch;
        let age = changed.elapsed().unwrap_or_default();
        Self { stamp: Some((facts.ino(), changed)), is_recent: age < TIMESTAMP_RESOLUTION }
    }
}

/// Refuses a file that is missing, or has no mapping in it. An editor leaves it so while it saves, and the defaults would
/// drop its limits and its hidden paths.
fn require_content(path: &Path) -> Result<()> {
    let document = std::fs::read(path).ok().and_then(|bytes| parse_json_or_yaml(&bytes, Host::FILE).ok());
    if document.is_some_and(|document| document.is_object()) {
        return Ok(());
    }
    let message = format!("{} had settings, and is missing or empty", path.display());
    Err(Error::new(Code::BadInput, message).with_hint("put it back, or write `{}` in it for the defaults"))
}
