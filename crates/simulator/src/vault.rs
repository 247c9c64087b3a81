//! A vault in memory, with a coarse clock, so that two writes can leave the same `stat`.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Write};
use std::sync::Arc;

use datastructure::VaultPath;
use parking_lot::Mutex;
use reconciler::Cause;
use reconciler::ports::{
    Applied, Change, Displaced, Found, Scan, Scratch, SetAside, Staged, Staging, Stat, Vault,
};

use crate::faults::Fuse;

#[derive(Default)]
pub struct Files {
    pub files: BTreeMap<VaultPath, (Vec<u8>, Stat)>,
    staged: Vec<(Vec<u8>, i64)>,
    /// Seconds that have really passed.
    pub tick: i64,
    /// How far this device's clock is off, in seconds.
    pub skew: i64,
    inodes: u64,
    /// The folder that a filter leaves out.
    pub filter: Option<&'static str>,
    /// The inode that a program has open for appending.
    pub open: Option<u64>,
    set_aside: BTreeMap<String, (Vec<u8>, Stat)>,
}

impl Files {
    pub fn now_ms(&self) -> i64 {
        (1_800_000_000 + self.tick + self.skew) * 1_000
    }

    /// Writes in place, as an editor does.
    pub fn write(&mut self, path: &VaultPath, bytes: Vec<u8>, mtime_ms: i64) -> Stat {
        self.inodes += 1;
        let inode = self.files.get(path).map_or(self.inodes, |(_, old)| old.inode);
        let stat = Stat { size: bytes.len() as u64, mtime: mtime_ms * 1_000_000, ctime: self.tick, inode };
        self.files.insert(path.clone(), (bytes, stat));
        stat
    }

    pub fn leaves_out(&self, path: &VaultPath) -> bool {
        self.filter.is_some_and(|folder| path.as_str().to_lowercase().starts_with(folder))
    }

    /// Whether no program has a file open, and nothing that one wrote is still to be sent.
    pub fn is_at_rest(&self) -> bool {
        self.open.is_none() && self.set_aside.is_empty()
    }

    pub fn rename(&mut self, from: &VaultPath, to: &VaultPath) {
        if let Some((bytes, stat)) = self.files.remove(from) {
            self.files.insert(to.clone(), (bytes, Stat { ctime: self.tick, ..stat }));
        }
    }

    pub fn read_open(&mut self) -> Vec<u8> {
        self.open_file().map(|(bytes, _)| bytes.clone()).unwrap_or_default()
    }

    pub fn write_open(&mut self, bytes: Vec<u8>) {
        let (size, mtime, ctime) = (bytes.len() as u64, self.now_ms() * 1_000_000, self.tick);
        if let Some(file) = self.open_file() {
            *file = (bytes, Stat { size, mtime, ctime, ..file.1 });
        }
    }

    fn found(&self, stat: Stat) -> Found {
        Found { stat, identity: stat.inode, born_ms: None, is_recent: stat.ctime == self.tick }
    }

    fn open_file(&mut self) -> Option<&mut (Vec<u8>, Stat)> {
        self.files
            .values_mut()
            .chain(self.set_aside.values_mut())
            .find(|(_, stat)| Some(stat.inode) == self.open)
    }

    fn take(&mut self, old: &Displaced) -> Result<Option<String>, Cause> {
        if self.files.get(&old.path).is_none_or(|(_, stat)| *stat != old.stat) {
            return Err(Cause::Changing);
        }
        self.set_aside.extend(self.files.remove(&old.path).map(|file| (old.set_aside_as.clone(), file)));
        Ok(old.keep.then(|| format!("trash/{}", old.path)))
    }

    fn apply(&mut self, change: Change) -> Result<Applied, Cause> {
        match change {
            Change::Keep { path, .. } => {
                Ok(Applied { kept_as: Some(format!("trash/{path}")), ..Applied::default() })
            }
            Change::Remove(old) => Ok(Applied { kept_as: self.take(&old)?, ..Applied::default() }),
            Change::Put { staged, path, replacing } => {
                if self.files.contains_key(&path) && replacing.as_ref().is_none_or(|old| old.path != path) {
                    return Err(Cause::Changing);
                }
                let kept_as = replacing.map(|old| self.take(&old)).transpose()?.flatten();
                let (bytes, mtime_ms) = std::mem::take(&mut self.staged[staged.number as usize]);
                let stat = Stat { inode: staged.identity, ..self.write(&path, bytes, mtime_ms) };
                self.files.entry(path).and_modify(|file| file.1 = stat);
                let found = Found { is_recent: mtime_ms == self.now_ms(), ..self.found(stat) };
                Ok(Applied { found: Some(found), kept_as, trashed_as: None })
            }
        }
    }
}

pub struct MemoryVault {
    pub files: Arc<Mutex<Files>>,
    pub fuse: Arc<Fuse>,
    /// Called between planning and replacing, when the user may strike.
    pub before_changes: Box<dyn Fn() + Send + Sync>,
}

impl Vault for MemoryVault {
    fn is_mounted(&self) -> bool {
        true
    }

    fn scan(&self, within: Option<&VaultPath>) -> io::Result<Scan> {
        let files = self.files.lock();
        let wanted = files.files.iter().filter(|(path, _)| {
            within.is_none_or(|within| path.is_within(within.as_str())) && !files.leaves_out(path)
        });
        Ok(Scan {
            files: wanted.map(|(path, (_, stat))| (path.clone(), *stat)).collect(),
            skipped: Vec::new(),
        })
    }

    fn exclusion(&self, path: &VaultPath) -> Option<Cause> {
        self.files.lock().leaves_out(path).then(|| Cause::LeftOut("a filter".to_owned()))
    }

    fn mount_of(&self, _: &VaultPath) -> Option<String> {
        None
    }

    fn probe(&self, path: &VaultPath) -> Result<Option<Found>, Cause> {
        let files = self.files.lock();
        Ok(files.files.get(path).map(|(_, stat)| files.found(*stat)))
    }

    fn open(&self, path: &VaultPath) -> io::Result<Box<dyn Read + Send>> {
        let (bytes, _) = self.files.lock().files.get(path).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(Cursor::new(bytes)))
    }

    fn stage(&self) -> io::Result<Box<dyn Staging>> {
        self.fuse.write()?;
        Ok(Box::new(Draft { bytes: Vec::new(), files: self.files.clone() }))
    }

    fn scratch(&self, _: usize) -> io::Result<Box<dyn Scratch>> {
        Ok(Box::new(Cursor::new(Vec::new())))
    }

    fn clear_staged(&self) -> io::Result<()> {
        self.files.lock().staged.clear();
        Ok(())
    }

    fn apply(&self, changes: Vec<Change>) -> io::Result<Vec<Result<Applied, Cause>>> {
        (self.before_changes)();
        let results = changes.into_iter().map(|change| {
            self.fuse.write().map_err(Cause::unwritable)?;
            self.files.lock().apply(change)
        });
        Ok(results.collect())
    }

    fn set_aside(&self) -> io::Result<Vec<SetAside>> {
        let files = self.files.lock();
        let describe = |(name, (_, stat)): (&String, &(_, Stat))| SetAside {
            name: name.clone(),
            is_at_rest: files.open != Some(stat.inode),
            found: files.found(*stat),
        };
        Ok(files.set_aside.iter().map(describe).collect())
    }

    fn open_set_aside(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        let (bytes, _) = self.files.lock().set_aside.get(name).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(Cursor::new(bytes)))
    }

    fn release(&self, name: &str, keep_as: Option<&VaultPath>) -> io::Result<Option<String>> {
        self.fuse.write()?;
        self.files.lock().set_aside.remove(name);
        Ok(keep_as.map(|path| format!("trash/{path}")))
    }
}

struct Draft {
    bytes: Vec<u8>,
    files: Arc<Mutex<Files>>,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Staging for Draft {
    fn finish(self: Box<Self>, mtime_ms: i64) -> io::Result<Staged> {
        let files = &mut self.files.lock();
        files.staged.push((self.bytes, mtime_ms));
        files.inodes += 1;
        Ok(Staged { number: files.staged.len() as u64 - 1, identity: files.inodes })
    }
}
