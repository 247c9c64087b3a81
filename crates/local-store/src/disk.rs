//! The [`Medium`] of real use: a folder with `format`, `lock`, `index/` (sled) and `packs/`.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, IoSlice, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::index::Index;
use crate::platform::{sync_dir, uncache};
use crate::{Medium, PackId, Pair, StoreError};

/// The layout of the folder, the keys, the records and the packs. A higher one is refused.
pub const FORMAT_VERSION: u32 = 1;

const BUFFER_BYTES: usize = 1 << 20;

/// The end of a pack, which other devices are about to ask for, stays in the system's cache as it is written. Dropping
/// the rest lets a long upload reuse the same memory.
const CACHED_TAIL_BYTES: u64 = 32 << 20;
/// Linux caches files in aligned pieces up to this size, and drops only those that a range covers whole.
const LARGEST_PAGE_BYTES: u64 = 2 << 20;

pub(crate) struct Disk {
    index: Index,
    packs_dir: PathBuf,
    open_packs: RwLock<HashMap<PackId, Arc<File>>>,
    appender: Mutex<()>,
    /// Syncs that overlap wait for each other's pages and end together, and then the disk idles until the next round.
    syncer: Mutex<()>,
    /// Declared last, so that it is released after sled has closed.
    _lock: File,
}

impl Disk {
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        let packs_dir = dir.join("packs");
        fs::create_dir_all(&packs_dir)?;
        // Windows cannot lock a file that is open only for appending.
        let lock = File::options().create(true).read(true).append(true).open(dir.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse,
            TryLockError::Error(error) => error.into(),
        })?;

        let format = dir.join("format");
        let index = if format.try_exists()? {
            match fs::read_to_string(&format)?.trim().parse() {
                Ok(FORMAT_VERSION) => Index::open(&dir.join("index"))?,
                Ok(found) => return Err(StoreError::NewerFormat { found }),
                Err(_) => return Err(StoreError::Damaged("its format file holds no number")),
            }
        } else {
            let index = Index::create(&dir.join("index"))?;
            let staged = dir.join("format.new");
            let mut file = File::create(&staged)?;
            writeln!(file, "{FORMAT_VERSION}")?;
            file.sync_all()?;
            fs::rename(staged, format)?;
            sync_dir(dir)?;
            index
        };
        Ok(Self {
            index,
            packs_dir,
            open_packs: RwLock::default(),
            appender: Mutex::new(()),
            syncer: Mutex::new(()),
            _lock: lock,
        })
    }

    fn path(&self, pack: PackId) -> PathBuf {
        self.packs_dir.join(format!("{}-{}", pack.database, pack.generation))
    }

    fn reader(&self, pack: PackId) -> io::Result<Arc<File>> {
        if let Some(file) = self.open_packs.read().get(&pack) {
            return Ok(file.clone());
        }
        let mut open_packs = self.open_packs.write();
        let file = Arc::new(File::open(self.path(pack))?);
        open_packs.insert(pack, file.clone());
        Ok(file)
    }
}

impl Medium for Disk {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.index.get(key)
    }

    fn set(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), StoreError> {
        self.index.set(key, value)
    }

    fn scan(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Pair>, StoreError> {
        self.index.scan(start, end, limit)
    }

    fn flush(&self) -> Result<(), StoreError> {
        self.index.flush()
    }

    fn append(&self, pack: PackId, bodies: &[&[u8]]) -> Result<u64, StoreError> {
        // Linux reports a failed write once to each opening of a file, so appends that overlap cannot share one.
        let mut file = File::options().append(true).create(true).open(self.path(pack))?;
        let appending = self.appender.lock();
        // A failed append may have left a tail, which nothing points to.
        let offset = file.seek(SeekFrom::End(0))?;
        if offset == 0 {
            sync_dir(&self.packs_dir)?;
        }
        write_all(&file, bodies)?;
        let end = file.stream_position()?;
        drop(appending);
        let syncing = self.syncer.lock();
        file.sync_data()?;
        drop(syncing);
        let tail = |end: u64| end.saturating_sub(CACHED_TAIL_BYTES) / LARGEST_PAGE_BYTES * LARGEST_PAGE_BYTES;
        uncache(&file, tail(offset)..tail(end));
        Ok(offset)
    }

    fn read(&self, pack: PackId, offset: u64, length: usize) -> Result<Option<Vec<u8>>, StoreError> {
        let file = match self.reader(pack) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = vec![0; length];
        match positioned_io::ReadAt::read_exact_at(&*file, offset, &mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(StoreError::Damaged("a pack is cut short"))
            }
            result => Ok(result.map(|()| Some(bytes))?),
        }
    }

    fn packs(&self) -> Result<Vec<(PackId, u64)>, StoreError> {
        let parse = |name: &str| {
            let (database, generation) = name.split_once('-')?;
            Some(PackId { database: database.parse().ok()?, generation: generation.parse().ok()? })
        };
        let mut packs = Vec::new();
        for entry in fs::read_dir(&self.packs_dir)? {
            let entry = entry?;
            // A compaction may remove a pack between the listing and this look at it.
            if let (Some(id), Ok(metadata)) = (entry.file_name().to_str().and_then(parse), entry.metadata()) {
                packs.push((id, metadata.len()));
            }
        }
        Ok(packs)
    }

    fn remove_pack(&self, pack: PackId) -> Result<(), StoreError> {
        let mut open_packs = self.open_packs.write();
        open_packs.remove(&pack);
        Ok(fs::remove_file(self.path(pack))?)
    }
}

/// Hands large lots to the system without a copy, where it can gather them by itself.
fn write_all(file: &File, bodies: &[&[u8]]) -> io::Result<()> {
    let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, file);
    let mut slices: Vec<_> =
        bodies.iter().filter(|body| !body.is_empty()).map(|body| IoSlice::new(body)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match buffered.write_vectored(rest)? {
            0 => return Err(ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    buffered.flush()
}
