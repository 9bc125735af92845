//! `jobledger keygen`, and how the commands that sign or check a signature find their key.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Context, inputs, output::write_new};
use crate::ledger::key_files::{SIGNING_KEY_VARIABLE, default_signing_key};
use crate::ledger::{FOLDER, PublicKey, SigningKey};
use crate::{Code, Error, Result};

const NAME: &str = "jobledger";

/// Make a key for signing checkpoints and receipts
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger keygen
  jobledger keygen /media/token/audit.key --name audit.example.org

The public key is written beside it, with .pub added. Give that to whoever verifies.")]
pub(super) struct KeygenArgs {
    /// Where to write it; by default, ~/.config/jobledger/signing.key
    file: Option<PathBuf>,
    /// The name that appears beside its signatures
    #[arg(long, default_value = NAME)]
    name: String,
}

#[derive(clap::Args)]
pub(super) struct Signer {
    /// The signing key's file; by default ~/.config/jobledger/signing.key, which is made on first use
    #[arg(long, value_name = "FILE", env = SIGNING_KEY_VARIABLE, hide_env_values = true)]
    signing_key: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Trusted {
    /// The file of the signer's public key; by default, that of your own signing key
    #[arg(long, value_name = "FILE", env = "JOBLEDGER_PUBLIC_KEY", hide_env_values = true)]
    public_key: Option<PathBuf>,
}

impl KeygenArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let path = self.file.map_or_else(default_path, Ok)?;
        let public = generate(&path, &self.name)?.public();
        let public_path = public_path(&path);
        let path = path.to_string_lossy();
        let public_path = public_path.to_string_lossy();
        let reply = json!({"public_key": public.to_string(), "files": [path, public_path]});
        context.out.print(&reply, |text| {
            text.add("wrote ").add(&path).add(" and ").line(&public_path).line(&public);
        });
        Ok(())
    }
}

impl Signer {
    pub fn key(self, context: &Context) -> Result<SigningKey> {
        let is_named = self.signing_key.is_some();
        let path = self.signing_key.map_or_else(default_path, Ok)?;
        if is_named || path.exists() {
            return read_key(&path);
        }
        let key = generate(&path, NAME)?;
        context.out.note(|text| {
            text.add("made a signing key; whoever verifies needs ").line(public_path(&path).display());
        });
        Ok(key)
    }
}

impl Trusted {
    pub fn key(self) -> Result<PublicKey> {
        let own = || {
            let signing =
                std::env::var_os(SIGNING_KEY_VARIABLE).map(PathBuf::from).or_else(default_signing_key);
            signing.map(|path| public_path(&path)).filter(|path| path.exists())
        };
        read_key(&self.public_key.or_else(own).ok_or_else(|| {
            Error::new(Code::BadInput, "a signature cannot be checked without the signer's public key")
                .with_hint("name its file with --public-key")
        })?)
    }
}

fn generate(path: &Path, name: &str) -> Result<SigningKey> {
    if std::path::absolute(path).is_ok_and(|path| path.iter().any(|part| part == FOLDER)) {
        return Err(Error::new(
            Code::BadInput,
            "whoever can rewrite a ledger could sign with a key kept in it",
        )
        .with_hint("name a file outside .jobledger"));
    }
    let key = SigningKey::generate(name)?;
    let folder = inputs::folder_of(path);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.map_err(|cause| Error::io(format_args!("make {}", folder.display()), cause))?;
    write_new(path, format!("{}\n", key.secret_text()).as_bytes(), 0o600)?;
    // A secret without its public key is of no use, and would stand in the way of a second try.
    write_new(&public_path(path), format!("{}\n", key.public()).as_bytes(), 0o666)
        .inspect_err(|_| _ = std::fs::remove_file(path))?;
    Ok(key)
}

fn read_key<K: std::str::FromStr<Err = Error>>(path: &Path) -> Result<K> {
    inputs::text(path)?.parse().map_err(|error: Error| error.within(path.display()))
}

fn default_path() -> Result<PathBuf> {
    default_signing_key().ok_or_else(|| {
        Error::new(Code::BadInput, "there is no home folder to keep a key in")
            .with_hint("name the key's file")
    })
}

fn public_path(signing: &Path) -> PathBuf {
    signing.with_added_extension("pub")
}
