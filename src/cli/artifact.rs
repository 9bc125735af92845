//! `jobledger artifact`

use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Context, inputs, output::Output};
use crate::api::{Client, Stored};
use crate::value::{Digest, FileKind, FileRef};
use crate::{Code, Error, Result};

/// Read and store files by their SHA-256
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger artifact get 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08 > notes.md
  jobledger artifact put notes.md --json")]
pub(super) struct ArtifactArgs {
    #[command(subcommand)]
    action: ArtifactCommand,
}

#[derive(clap::Subcommand)]
enum ArtifactCommand {
    /// Print a stored file, checking its digest
    Get {
        /// All 64 digits, as `status` and `show` print them
        sha256: Digest,
        /// Write it to this new file instead
        #[arg(long, value_name = "PATH")]
        out: Option<PathBuf>,
        /// The digest is a folder's: write its files under --out
        #[arg(long, requires = "out")]
        folder: bool,
    },
    /// Store a file or folder, and print the reference that a contract can hold
    Put {
        /// The file or folder
        path: PathBuf,
    },
}

impl ArtifactArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self.action {
            ArtifactCommand::Get { sha256, out: None, .. } => print(&context.out, &client, sha256),
            ArtifactCommand::Get { sha256, out: Some(path), folder } => {
                if path.symlink_metadata().is_ok() {
                    return Err(Error::new(Code::AlreadyExists, format!("{} exists", path.display()))
                        .with_hint("name a new path, or remove that one"));
                }
                let size =
                    if folder { restore(&client, sha256, &path)? } else { save(&client, sha256, &path)? };
                context
                    .out
                    .print(&Stored { sha256, size }, |text| _ = text.add("wrote ").line(path.display()));
                Ok(())
            }
            ArtifactCommand::Put { path } => {
                let mut files = client.files()?;
                let file = inputs::store(&path, Some(&mut files))?;
                client.store(files)?;
                context.out.print(&file, |text| _ = text.add(file.sha256).add("  ").line(&file.path));
                Ok(())
            }
        }
    }
}

fn print(out: &Output, client: &Client, sha256: Digest) -> Result<()> {
    if !out.is_json && !io::stdout().is_terminal() {
        let copied = client.copy_artifact(&sha256, &mut &*out);
        return if out.is_closed() { Ok(()) } else { copied.map(drop) };
    }
    let mut bytes = Vec::new();
    let size = client.copy_artifact(&sha256, &mut bytes)?;
    match str::from_utf8(&bytes) {
        Ok(content) => out
            .print(&json!({"sha256": sha256, "size": size, "text": content}), |text| _ = text.lines(content)),
        Err(_) if out.is_json => {
            out.json(&json!({"sha256": sha256, "size": size, "base64": BASE64_STANDARD.encode(bytes)}))
        }
        Err(_) => {
            return Err(Error::new(
                Code::BadInput,
                "the artifact is not text, and would garble the terminal",
            )
            .with_hint("redirect the output, or add --out FILE"));
        }
    }
    Ok(())
}

/// The file appears only once all of it has arrived and has the right digest.
fn save(client: &Client, sha256: Digest, path: &Path) -> Result<u64> {
    let failed = |cause: io::Error| Error::io(format_args!("write {}", path.display()), cause);
    let mut builder = tempfile::Builder::new();
    let mut copy = builder
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(inputs::folder_of(path))
        .map_err(failed)?;
    let size = client.copy_artifact(&sha256, &mut copy)?;
    copy.persist_noclobber(path).map(|_| size).map_err(|refusal| failed(refusal.error))
}

fn restore(client: &Client, sha256: Digest, path: &Path) -> Result<u64> {
    let folder = FileRef { path: ".".into(), sha256, size: None, kind: FileKind::Folder };
    let size = client.files_of(&folder)?.iter().filter_map(|file| file.size).sum();
    client.restore(&folder, path)?;
    Ok(size)
}
