//! Checking that an index matches the log. sled can lose data silently, so its own checks are not relied on.
//!
//! Closing writes the file `seal`, with a hash of the index's files and a fingerprint of the log. Any later change to
//! either breaks it, so neither the seal nor the index needs a sync.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::StoreError;
use crate::catalogue::Catalogue;
use crate::index::{DIR_PREFIX, Index, files_in};

const FILE: &str = "seal";
/// Raise it when the index's keys or values change, and every store rebuilds its index.
const INDEX_VERSION: u32 = 2;
/// Holds the log's fingerprint. It is written last, so it is missing if sled recovers only some of its writes.
const LAST_KEY: [u8; 5] = [0xff; 5];

#[derive(Serialize, Deserialize)]
struct Seal {
    version: u32,
    log: u64,
    index_dir: String,
    index_hash: u64,
    catalogue: Catalogue,
}

/// Closes the index, and seals it with the fingerprint of the flushed log.
pub(crate) fn close(store: &Path, log: u64, index: Index, catalogue: Catalogue) -> Result<(), StoreError> {
    let fingerprint = Some(log.to_le_bytes().to_vec());
    if index.get(&LAST_KEY)? != fingerprint {
        index.spill_above(0)?;
        index.write(vec![(LAST_KEY.into(), fingerprint)]);
    }
    let Some(dir) = index.close()? else { return Ok(()) };
    let index_dir = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let seal = Seal { version: INDEX_VERSION, log, index_dir, index_hash: hash_files(&dir)?, catalogue };
    let seal = postcard::to_stdvec(&seal)?;
    Ok(fs::write(store.join(FILE), [&xxh3_64(&seal).to_le_bytes()[..], &seal].concat())?)
}

/// Opens the sealed index if it matches this fingerprint of the log. Every other index is removed.
pub(crate) fn open(store: &Path, log: u64) -> io::Result<Option<(Index, Catalogue)>> {
    let seal = read(store).filter(|seal| seal.version == INDEX_VERSION && seal.log == log);
    // ext4 waits for the disk when a file is emptied and written again, but not when it is made anew.
    let _ = fs::remove_file(store.join(FILE));
    let mut sealed = None;
    for entry in fs::read_dir(store)? {
        let (dir, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let is_sealed =
            |seal: &Seal| name == *seal.index_dir && hash_files(&dir).ok() == Some(seal.index_hash);
        if name.as_encoded_bytes().starts_with(DIR_PREFIX.as_bytes()) {
            if seal.as_ref().is_some_and(is_sealed) {
                sealed = Some(dir);
            } else {
                // A new index takes another name.
                let _ = fs::remove_dir_all(dir);
            }
        }
    }
    let is_whole = |index: &Index| index.get(&LAST_KEY).ok().flatten() == Some(log.to_le_bytes().to_vec());
    let index = sealed.and_then(|dir| Index::open(dir).ok()).filter(is_whole);
    Ok(index.zip(seal.map(|seal| seal.catalogue)))
}

fn read(store: &Path) -> Option<Seal> {
    let bytes = fs::read(store.join(FILE)).ok()?;
    let (checksum, seal) = bytes.split_first_chunk()?;
    (*checksum == xxh3_64(seal).to_le_bytes()).then(|| postcard::from_bytes(seal).ok())?
}

fn hash_files(dir: &Path) -> io::Result<u64> {
    let (mut hash, mut buffer) = (Xxh3::new(), vec![0; 128 << 10]);
    for path in files_in(dir)? {
        hash.update(path.strip_prefix(dir).unwrap_or(&path).as_os_str().as_encoded_bytes());
        let mut file = File::open(path)?;
        while let length @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
    }
    Ok(hash.digest())
}
