//! Keeps account of the files of refused commits, so that an erasure can remove them.
//!
//! A server's client uploads its files before it sends the request that names them. If that request is
//! refused, no event ties the files to the job, and they look like anyone's uploads for later. An empty
//! file, `refused/SUBJECT.SHA256`, ties them to it instead. SUBJECT is the digest of the job's or run's id.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::{Commit, Write};
use crate::Result;
use crate::contract::Id;
use crate::ledger::replica::Replica;
use crate::ledger::store::{disk::Disk, failed};
use crate::value::{self, Digest, FileRef};

const FOLDER: &str = "refused";

/// A file that a refused commit named.
pub(in crate::ledger) struct RefusedFile {
    pub sha256: Digest,
    note: PathBuf,
}

/// Passes on the `verdict` about a commit, having noted what it means for the commit's files.
pub(super) fn account_for_files<T>(replica: &Replica, commit: &Commit, verdict: Result<T>) -> Result<T> {
    if verdict.is_err() {
        // The caller needs the refusal, and an erasure counts any file that it could not place.
        _ = note_refused(replica, commit);
    } else if !commit.attachments.files.is_empty() {
        replica.store.keep_attached(&commit.attachments.files)?;
    }
    verdict
}

/// The files that refused commits named for any of these jobs and runs.
pub(in crate::ledger) fn refused_files<'a>(
    replica: &Replica,
    subjects: impl Iterator<Item = &'a Id>,
) -> Result<Vec<RefusedFile>> {
    let subjects: HashSet<String> = subjects.map(|id| Digest::of(id.as_str()).to_string()).collect();
    let folder = replica.folder.join(FOLDER);
    let mut files = Vec::new();
    for note in replica.disk.list(&folder).map_err(failed("read", &folder))? {
        if let Some((subject, sha256)) = note.file_name().and_then(|name| name.to_str()?.split_once('.'))
            && subjects.contains(subject)
            && let Ok(sha256) = sha256.parse()
        {
            files.push(RefusedFile { sha256, note });
        }
    }
    Ok(files)
}

pub(in crate::ledger) fn forget_refused(replica: &Replica, files: &[RefusedFile]) -> Result<()> {
    files.iter().try_for_each(|file| replica.disk.remove(&file.note).map_err(failed("remove", &file.note)))
}

fn note_refused(replica: &Replica, commit: &Commit) -> io::Result<()> {
    let folder = replica.folder.join(FOLDER);
    for write in &commit.writes {
        let (subject, files) = match write {
            Write::Job(command) | Write::JobAs(_, command) => {
                (&command.job_id, FileRef::all_in(&value::to_value(&command.action)))
            }
            Write::Run(run) => (&run.run_id, FileRef::all_in(&run.content)),
            _ => continue,
        };
        // A small attachment is stored only with its commit.
        for file in files.iter().filter(|file| commit.attachments.get(&file.sha256).is_none()) {
            replica.disk.create_folder(&folder)?;
            let note = folder.join(format!("{}.{}", Digest::of(subject.as_str()), file.sha256));
            if let Err(cause) = replica.disk.create(&note, 0o444)
                && cause.kind() != ErrorKind::AlreadyExists
            {
                return Err(cause);
            }
        }
    }
    Ok(())
}
