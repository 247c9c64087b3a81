//! The [`Medium`] on a real file system.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use durable::sync_dir;
use parking_lot::Mutex;
use positioned_io::ReadAt;

use crate::lock::Lock;
use crate::platform::uncache;
use crate::{Medium, MediumFile, StoreError};

/// The end of the log, which other devices are about to ask for, stays in the system's cache as it is written. Dropping
/// the rest lets a long upload reuse the same memory.
const CACHED_TAIL_BYTES: u64 = 32 << 20;
/// Linux caches files in aligned pieces up to this size, and drops only those that a range covers whole.
const LARGEST_PAGE_BYTES: u64 = 2 << 20;

pub(crate) struct Disk {
    dir: PathBuf,
    pub lock: Lock,
}

struct DiskFile {
    path: PathBuf,
    file: File,
    /// A second handle, because on Windows a read moves the position that a write starts from.
    writer: Mutex<File>,
    /// The file's size at the last sync.
    synced: AtomicU64,
}

impl Disk {
    /// Creates the folder if need be, and keeps other processes out of it until the value is dropped.
    pub fn lock(dir: &Path) -> Result<Self, StoreError> {
        if !dir.try_exists()? {
            fs::create_dir_all(dir)?;
            sync_dir(&dir.join(".."))?;
        }
        Ok(Self { dir: dir.to_owned(), lock: Lock::take(open(&dir.join("lock"))?)? })
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).read(true).write(true).open(path)
}

impl Medium for Disk {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn MediumFile>> {
        let path = self.dir.join(name);
        let (file, writer) = (open(&path)?, open(&path)?);
        Ok(Arc::new(DiskFile {
            synced: file.metadata()?.len().into(),
            path,
            file,
            writer: Mutex::new(writer),
        }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.dir.join(from), self.dir.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.dir.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        sync_dir(&self.dir)
    }
}

impl MediumFile for DiskFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        match self.file.read_exact_at(offset, buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            outcome => outcome,
        }
    }

    fn write(&self, offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        let mut writer = self.writer.lock();
        writer.seek(SeekFrom::Start(offset))?;
        let mut slices: Vec<_> =
            pieces.iter().filter(|piece| !piece.is_empty()).map(|piece| IoSlice::new(piece)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match writer.write_vectored(rest)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut rest, written),
            }
        }
        Ok(())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        // The file is looked up by name, because one whose folder was removed still accepts writes, and loses them.
        let size = fs::metadata(&self.path)?.len();
        // Linux keeps the pages that it failed to write, and the next opening must see only what the disk has.
        durable::sync_data(&self.file).inspect_err(|_| uncache(&self.file, 0..size))?;
        let tail = |end: u64| end.saturating_sub(CACHED_TAIL_BYTES) / LARGEST_PAGE_BYTES * LARGEST_PAGE_BYTES;
        uncache(&self.file, tail(self.synced.swap(size, Ordering::Relaxed).min(size))..tail(size));
        Ok(())
    }
}
