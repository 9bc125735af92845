//! A disk that keeps only what docs/format.md assumes, shared by processes that can die at any step.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::Dice;
use super::table::FileTable;
use crate::ledger::store::disk::{Disk, DiskFile};
use crate::ledger::store::table::Table;
use crate::value::Digest;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The process dies, and what it wrote stays in the cache.
    Kill,
    PowerCut,
    /// One call fails. A sync that fails may forget what it should have written, as Linux does.
    Failure,
    /// Nothing can grow until the fault is cleared.
    Full,
}

/// Which steps count towards a fault. Most steps are reads, where a fault shows little.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    AnyStep,
    /// The writes and syncs of the files in the folder of this name.
    ChangesIn(&'static str),
}

pub(super) struct Machine {
    dice: Dice,
    root: PathBuf,
    sector_bytes: usize,
    files: Vec<Inode>,
    names: Names,
    durable_names: Names,
    /// Each is atomic, and any of them may reach the disk without the others.
    unsynced_names: Vec<Vec<(PathBuf, Option<Node>)>>,
    is_dead: Vec<bool>,
    /// Each fault, and the steps to go until it strikes.
    pub faults: Vec<(u64, Fault)>,
    pub aim: Aim,
    pub is_off: bool,
    is_full: bool,
    /// Syncs of the paths that this accepts do nothing, to show that their absence would be noticed.
    pub skips_sync: fn(&Path) -> bool,
}

type Names = BTreeMap<PathBuf, Node>;

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Node {
    Folder,
    File(usize),
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// The file after each change since its last sync. Each sector may reach the disk from any of them.
    versions: Vec<Vec<u8>>,
    dirty_sectors: BTreeSet<usize>,
    claim: Weak<()>,
}

/// One process's view of the machine.
#[derive(Clone)]
pub(super) struct Process {
    machine: Arc<Mutex<Machine>>,
    number: usize,
}

struct Handle {
    process: Process,
    path: PathBuf,
    inode: usize,
    open: Arc<()>,
}

impl Machine {
    /// A machine on which `root` exists and is empty.
    pub fn new(mut dice: Dice, root: &Path) -> Self {
        let names: Names = root.ancestors().map(|folder| (folder.to_owned(), Node::Folder)).collect();
        Self {
            sector_bytes: dice.pick(&[64, 512]),
            dice,
            root: root.to_owned(),
            files: Vec::new(),
            durable_names: names.clone(),
            names,
            unsynced_names: Vec::new(),
            is_dead: Vec::new(),
            faults: Vec::new(),
            aim: Aim::AnyStep,
            is_off: false,
            is_full: false,
            skips_sync: |_| false,
        }
    }

    /// Ends every process, and keeps an arbitrary part of whatever was not synced.
    pub fn reboot(&mut self) {
        self.is_dead.fill(true);
        self.is_off = false;
        for change in std::mem::take(&mut self.unsynced_names) {
            if self.dice.one_in(2) {
                rename(&mut self.durable_names, &change);
            }
        }
        let names = self.durable_names.clone();
        self.durable_names.retain(|path, _| path.ancestors().all(|level| names.contains_key(level)));
        self.names = self.durable_names.clone();
        for inode in &mut self.files {
            inode.settle(&mut self.dice, self.sector_bytes);
            inode.cached.clone_from(&inode.durable);
        }
    }

    pub fn clear_faults(&mut self) {
        self.faults.clear();
        self.is_full = false;
    }

    pub fn sync_everything(&mut self) {
        self.sync_names();
        for inode in &mut self.files {
            inode.sync(self.sector_bytes);
        }
    }

    fn sync_names(&mut self) {
        self.unsynced_names.clear();
        self.durable_names.clone_from(&self.names);
    }

    /// Writes some of what is unsynced to the disk, as the system does in its own time.
    pub fn write_back(&mut self) {
        if self.dice.one_in(2) {
            self.sync_names();
        }
        for inode in &mut self.files {
            if self.dice.one_in(2) {
                inode.sync(self.sector_bytes);
            }
        }
    }

    /// `verify` copies the index to a temporary folder on the real disk, where the simulated files are not.
    /// So they are copied here, when it first looks for one.
    fn copy_index_to(&mut self, folder: &Path) {
        let index = self.root.join("project/.jobledger/index/db");
        let files = self.contents().filter(|(path, _)| path.parent() == Some(&index));
        let copies: Vec<_> =
            files.map(|(path, bytes)| (folder.join(path.file_name().unwrap()), bytes.to_vec())).collect();
        self.names.insert(folder.to_owned(), Node::Folder);
        for (path, cached) in copies {
            self.names.insert(path, Node::File(self.files.len()));
            self.files.push(Inode { cached, ..Inode::default() });
        }
    }

    /// The path and bytes of every file of the project.
    pub fn contents(&self) -> impl Iterator<Item = (&PathBuf, &[u8])> {
        self.names.iter().filter_map(|(path, node)| match node {
            Node::File(inode) if path.starts_with(&self.root) => Some((path, &*self.files[*inode].cached)),
            Node::File(_) | Node::Folder => None,
        })
    }

    /// The digest of every file that was ever made, oldest first.
    pub fn digests(&self) -> Vec<Digest> {
        self.files.iter().map(|inode| Digest::of(&inode.cached)).collect()
    }

    fn change_names(&mut self, change: Vec<(PathBuf, Option<Node>)>) {
        rename(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    fn change_file(
        &mut self,
        inode: usize,
        bytes: std::ops::Range<usize>,
        change: impl FnOnce(&mut Vec<u8>),
    ) {
        let inode = &mut self.files[inode];
        change(&mut inode.cached);
        inode.versions.push(inode.cached.clone());
        inode.dirty_sectors.extend(bytes.start / self.sector_bytes..bytes.end.div_ceil(self.sector_bytes));
    }
}

impl Inode {
    fn sync(&mut self, sector_bytes: usize) {
        self.versions.clear();
        self.durable.resize(self.cached.len(), 0);
        for sector in std::mem::take(&mut self.dirty_sectors) {
            copy_sector(&self.cached, &mut self.durable, sector, sector_bytes);
        }
    }

    /// Lets the disk keep any mixture of the unsynced versions, with zeros where a version has nothing.
    fn settle(&mut self, dice: &mut Dice, sector_bytes: usize) {
        let mut versions = std::mem::take(&mut self.versions);
        versions.push(self.durable.clone());
        let mut any_length = || versions[dice.below(versions.len() as u64) as usize].len();
        let one = any_length();
        let other = any_length();
        let length = if dice.one_in(2) {
            one
        } else {
            one.min(other) + dice.below(one.abs_diff(other) as u64 + 1) as usize
        };
        self.durable.resize(length, 0);
        let keeps_most = dice.one_in(2);
        for sector in std::mem::take(&mut self.dirty_sectors) {
            let latest = &self.cached;
            let version = if keeps_most && !dice.one_in(6) {
                latest
            } else {
                &versions[dice.below(versions.len() as u64) as usize]
            };
            copy_sector(version, &mut self.durable, sector, sector_bytes);
        }
    }
}

impl Process {
    pub fn start(machine: &Arc<Mutex<Machine>>) -> Self {
        let is_dead = &mut machine.lock().is_dead;
        is_dead.push(false);
        Self { machine: machine.clone(), number: is_dead.len() - 1 }
    }

    pub fn is_dead(&self) -> bool {
        self.machine.lock().is_dead[self.number]
    }

    /// Takes one step, and says which fault strikes during it. `changed` is the file that it writes or syncs.
    fn step(&self, changed: Option<&Path>) -> io::Result<(MutexGuard<'_, Machine>, Option<Fault>)> {
        let mut machine = self.machine.lock();
        if machine.is_dead[self.number] || machine.is_off {
            return Err(io::Error::other("the process is dead"));
        }
        if let Aim::ChangesIn(folder) = machine.aim
            && !changed.and_then(Path::parent).is_some_and(|parent| parent.ends_with(folder))
        {
            return Ok((machine, None));
        }
        machine.faults.iter_mut().for_each(|(steps, _)| *steps -= 1);
        let fault = machine.faults.extract_if(.., |(steps, _)| *steps == 0).last().map(|(_, fault)| fault);
        machine.is_dead[self.number] = fault == Some(Fault::Kill);
        machine.is_off = fault == Some(Fault::PowerCut);
        machine.is_full |= fault == Some(Fault::Full);
        Ok((machine, fault.filter(|fault| *fault != Fault::Full)))
    }

    /// A step that does nothing if a fault strikes.
    fn whole_step(&self) -> io::Result<MutexGuard<'_, Machine>> {
        self.step(None).and_then(|(machine, fault)| struck(fault).map(|()| machine))
    }

    fn handle(&self, path: &Path, inode: usize) -> Arc<dyn DiskFile> {
        Arc::new(Handle { process: self.clone(), path: path.to_owned(), inode, open: Arc::default() })
    }
}

impl Disk for Process {
    fn open(&self, path: &Path, _: bool) -> io::Result<Arc<dyn DiskFile>> {
        let mut machine = self.whole_step()?;
        let folder = path.parent().unwrap();
        if !path.starts_with(&machine.root) && !machine.names.contains_key(folder) {
            machine.copy_index_to(folder);
        }
        match machine.names.get(path) {
            Some(Node::File(inode)) => Ok(self.handle(path, *inode)),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn create(&self, path: &Path, _: u32) -> io::Result<Arc<dyn DiskFile>> {
        let mut machine = self.whole_step()?;
        if machine.names.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if !machine.names.contains_key(path.parent().unwrap()) {
            return Err(ErrorKind::NotFound.into());
        }
        let inode = machine.files.len();
        machine.files.push(Inode::default());
        machine.change_names(vec![(path.to_owned(), Some(Node::File(inode)))]);
        Ok(self.handle(path, inode))
    }

    fn length(&self, path: &Path) -> io::Result<Option<u64>> {
        let machine = self.whole_step()?;
        Ok(machine.names.get(path).map(|node| match node {
            Node::File(inode) => machine.files[*inode].cached.len() as u64,
            Node::Folder => 0,
        }))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let machine = self.whole_step()?;
        let mut found: Vec<_> =
            machine.names.iter().filter(|(path, _)| path.parent() == Some(folder)).collect();
        // Some names are random, and a seed must always take the same steps.
        found.sort_by_key(|(_, node)| **node);
        Ok(found.into_iter().map(|(path, _)| path.clone()).collect())
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let mut machine = self.whole_step()?;
        for level in folder.ancestors() {
            if !machine.names.contains_key(level) {
                machine.change_names(vec![(level.to_owned(), Some(Node::Folder))]);
            }
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.whole_step()?;
        let node = *machine.names.get(from).ok_or(ErrorKind::NotFound)?;
        machine.change_names(vec![(from.to_owned(), None), (to.to_owned(), Some(node))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.whole_step()?;
        if machine.names.contains_key(path) {
            machine.change_names(vec![(path.to_owned(), None)]);
        }
        Ok(())
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        for path in self.list(folder)? {
            self.remove(&path)?;
        }
        let machine = &mut *self.whole_step()?;
        if !machine.names.contains_key(folder) {
            return Ok(());
        }
        // A later folder of this name is another one, so nothing that was in this one may turn up in it.
        let is_within = |path: &PathBuf| path.parent() == Some(folder);
        for change in machine.unsynced_names.extract_if(.., |change| is_within(&change[0].0)) {
            if machine.dice.one_in(2) {
                rename(&mut machine.durable_names, &change);
            }
        }
        let mut change = vec![(folder.to_owned(), None)];
        change.extend(
            machine.durable_names.keys().filter(|path| is_within(path)).map(|path| (path.clone(), None)),
        );
        machine.change_names(change);
        Ok(())
    }

    fn open_table(&self, folder: &Path) -> io::Result<Arc<dyn Table>> {
        Ok(Arc::new(FileTable::open(self, folder)?))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        // The number of folders above the project differs between machines, and a seed's steps must not.
        let machine = &mut *if !folder.iter().any(|part| part == "project") {
            self.machine.lock()
        } else {
            self.whole_step()?
        };
        if !(machine.skips_sync)(folder) {
            for change in machine.unsynced_names.extract_if(.., |change| change[0].0.parent() == Some(folder))
            {
                rename(&mut machine.durable_names, &change);
            }
        }
        Ok(())
    }
}

impl DiskFile for Handle {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let machine = self.process.whole_step()?;
        io::Read::read(
            &mut machine.files[self.inode].cached.get(offset as usize..).unwrap_or_default(),
            buffer,
        )
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut machine, fault) = self.process.step(Some(&self.path))?;
        let start = offset as usize;
        let lacks_room = machine.is_full && start + bytes.len() > machine.files[self.inode].cached.len();
        let fault = fault.or(lacks_room.then_some(Fault::Full));
        let end = start
            + if fault.is_some() { machine.dice.below(bytes.len() as u64) as usize } else { bytes.len() };
        machine.change_file(self.inode, start..end, |file| {
            file.resize(file.len().max(end), 0);
            file[start..end].copy_from_slice(&bytes[..end - start]);
        });
        struck(fault)
    }

    fn shorten(&self, length: u64) -> io::Result<()> {
        let mut machine = self.process.whole_step()?;
        let gone = length as usize..machine.files[self.inode].cached.len();
        machine.change_file(self.inode, gone, |file| file.truncate(length as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let (mut machine, fault) = self.process.step(Some(&self.path))?;
        let Machine { files, dice, sector_bytes, skips_sync, .. } = &mut *machine;
        let inode = &mut files[self.inode];
        if fault == Some(Fault::Failure) && dice.one_in(2) {
            inode.settle(dice, *sector_bytes);
        } else if fault.is_none() && !skips_sync(&self.path) {
            inode.sync(*sector_bytes);
        }
        struck(fault)
    }

    fn length(&self) -> io::Result<Option<u64>> {
        let machine = self.process.whole_step()?;
        let has_name = machine.names.values().any(|node| *node == Node::File(self.inode));
        Ok(has_name.then_some(machine.files[self.inode].cached.len() as u64))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.process.whole_step()?.files[self.inode].cached.len() as u64)
    }

    fn claim(&self) -> io::Result<bool> {
        let mut machine = self.process.whole_step()?;
        let claim = &mut machine.files[self.inode].claim;
        Ok((claim.strong_count() == 0).then(|| *claim = Arc::downgrade(&self.open)).is_some())
    }
}

fn struck(fault: Option<Fault>) -> io::Result<()> {
    fault.map_or(Ok(()), |fault| Err(io::Error::other(format!("simulated: {fault:?}"))))
}

fn rename(names: &mut Names, change: &[(PathBuf, Option<Node>)]) {
    for (path, node) in change {
        match node {
            Some(node) => names.insert(path.clone(), *node),
            None => names.remove(path),
        };
    }
}

fn copy_sector(from: &[u8], to: &mut [u8], sector: usize, sector_bytes: usize) {
    let within =
        |file: &[u8]| (sector * sector_bytes).min(file.len())..((sector + 1) * sector_bytes).min(file.len());
    let from = &from[within(from)];
    let place = within(to);
    let (copied, rest) = to[place.clone()].split_at_mut(from.len().min(place.len()));
    copied.copy_from_slice(&from[..copied.len()]);
    rest.fill(0);
}
