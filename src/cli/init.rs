//! `jobledger init`

use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, fs};

use clap::ValueEnum;
use include_dir::{Dir, DirEntry, include_dir};
use serde_json::json;

use super::{Context, inputs::folder_of, output::write_new, schema::SchemaKind};
use crate::{Code, Error, Result, error::listed};
use crate::{engine::Host, ledger::FOLDER};

static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples");
/// What running an example in place leaves beside it.
const LEFTOVERS: [&str; 3] = [FOLDER, "runs", "__pycache__"];
/// How an example in the repository points an editor at a schema. A copy gets its own.
const SCHEMAS: &str = "../../schemas/";

/// Make a ledger in this folder, or in a database
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger init
  jobledger init --example notes
  jobledger init --ledger ~/ledgers/podcast
  jobledger init --ledger postgres://aiko@db.example.com/work")]
pub(super) struct InitArgs {
    /// Also write an example's files here. No file is ever overwritten
    #[arg(long, value_name = "NAME", value_parser = example_names())]
    example: Option<String>,
}

impl InitArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let named = context.folder()?.unwrap_or(Path::new(""));
        let root = match named.parent() {
            Some(parent) if named.ends_with(FOLDER) => parent,
            _ => named,
        };
        let mut files = BTreeMap::new();
        if let Some(example) = self.example.as_ref().and_then(|name| EXAMPLES.get_dir(name)) {
            collect(example, example.path(), &mut files);
        }
        files.retain(|path, bytes| !fs::read(root.join(path)).is_ok_and(|found| found == *bytes));
        let paths: Vec<_> = files.keys().map(|path| root.join(path)).collect();
        let taken: Vec<_> = paths.iter().filter(|path| path.symlink_metadata().is_ok()).collect();
        if !taken.is_empty() {
            let names = listed(taken.iter().map(|path| path.display()));
            return Err(Error::new(Code::AlreadyExists, format!("the example would overwrite {names}"))
                .with_hint("run this in an empty folder"));
        }

        let created = !context.has_ledger();
        let ledger = context.init()?;
        for (path, bytes) in paths.iter().zip(files.values()) {
            let folder = folder_of(path);
            fs::create_dir_all(folder)
                .map_err(|cause| Error::io(format_args!("make {}", folder.display()), cause))?;
            write_new(path, bytes, if bytes.starts_with(b"#!") { 0o777 } else { 0o666 })?;
        }
        let folder = ledger.database().map_or(ledger.folder().to_string_lossy(), Into::into);
        let settings = ledger.root().join(Host::FILE);
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        let reply = json!({"ledger": folder, "ledger_id": ledger.id()?, "settings": settings.to_string_lossy(), "created": created, "files": paths});
        context.out.print(&reply, |text| {
            text.add(if created { "made a ledger in " } else { "there is already a ledger in " })
                .line(&folder);
            if ledger.database().is_some() {
                text.add("this machine's settings for it go in ").line(settings.display());
            }
            for path in &paths {
                text.add("wrote ").line(path);
            }
        });
        Ok(())
    }
}

fn example_names() -> Vec<&'static str> {
    EXAMPLES.dirs().filter_map(|example| example.path().to_str()).collect()
}

/// Adds each file under `folder` by its path from `root`, and the schemas that they name.
fn collect(folder: &Dir, root: &Path, files: &mut BTreeMap<PathBuf, Vec<u8>>) {
    let is_wanted = |entry: &&DirEntry| !LEFTOVERS.iter().any(|name| entry.path().ends_with(name));
    for entry in folder.entries().iter().filter(is_wanted) {
        let file = match entry {
            DirEntry::Dir(inner) => {
                collect(inner, root, files);
                continue;
            }
            DirEntry::File(file) => file,
        };
        let mut bytes = file.contents().to_vec();
        let text = file.contents_utf8().unwrap_or_default();
        if let Some((_, name)) = text.lines().next().and_then(|line| line.split_once(SCHEMAS))
            && let Ok(kind) = SchemaKind::from_str(name.trim_end_matches(".schema.json"), false)
        {
            files.insert(Path::new("schemas").join(name), format!("{:#}\n", kind.schema()).into());
            bytes = text.replacen(SCHEMAS, "schemas/", 1).into();
        }
        files.extend(file.path().strip_prefix(root).map(|path| (path.to_owned(), bytes)));
    }
}
