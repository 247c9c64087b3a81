//! Reads a store of format 1, in which sled held everything but the bodies.
//!
//! A key in `index/` is a database's number, a byte for the table, then the table's own key. The files in `packs/`
//! are bodies end to end, and are named after their database and generation.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use datastructure::DocId;
use positioned_io::ReadAt;
use serde::Deserialize;

use crate::index::{DIR_PREFIX, Scratch, files_in};
use crate::keys::text;
use crate::pages::open_sled;
use crate::record::{Extent, Record};
use crate::{StoreError, Stored, base};

const INDEX: &str = "index";
const PACKS: &str = "packs";
pub(crate) const FOLDERS: [&str; 2] = [INDEX, PACKS];

/// Database names, under database number 0.
const CATALOGUE: u8 = b'c';
const DOCUMENTS: u8 = b'd';
/// It begins with the database's sequence number.
const HEADER: u8 = b'h';
const LOCAL: u8 = b'l';

#[derive(Deserialize)]
struct Body {
    generation: u32,
    offset: u64,
    extent: Extent,
}

/// Whether the folder holds any data of format 1.
pub(crate) fn is_in(dir: &Path) -> io::Result<bool> {
    Ok(dir.join(INDEX).join("db").try_exists()? || has_packs(dir)?)
}

fn has_packs(dir: &Path) -> io::Result<bool> {
    Ok(dir.join(PACKS).try_exists()? && fs::read_dir(dir.join(PACKS))?.next().is_some())
}

/// Gives everything in the store as the records of a base, and changes none of its files.
pub(crate) fn read(
    dir: &Path,
    mut add: impl FnMut(Record, &[u8]) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let copy = copy_index(dir)?;
    let sled = open_sled(&copy.0).map_err(unreadable)?;
    let table = |database: u32, table: u8| {
        let prefix = [&database.to_be_bytes()[..], &[table]].concat();
        sled.scan_prefix(&prefix).map(move |pair| {
            let (key, value) = pair.map_err(|error| unreadable(error.into()))?;
            Ok::<_, StoreError>((text(key[prefix.len()..].to_vec())?, value))
        })
    };
    // The header under number 0 counts the databases that were ever created.
    if table(0, HEADER).next().is_none() && has_packs(dir)? {
        return Err(StoreError::Damaged("its index of format 1 is empty"));
    }
    for pair in table(0, CATALOGUE) {
        let (name, number) = pair?;
        let (database, mut packs) = (postcard::from_bytes(&number)?, HashMap::new());
        let header = table(database, HEADER).next().transpose()?;
        let seq = header.map_or(Ok(0), |(_, header)| postcard::from_bytes(&header))?;
        add(Record::Create { database, name, seq }, &[])?;
        for pair in table(database, DOCUMENTS) {
            let (id, stored) = pair?;
            let stored: Stored<Body> = postcard::from_bytes(&stored)?;
            let (record, bodies) = base::document(database, DocId::new(id), &stored, |_, body| {
                Ok(Some((body.extent, read_body(dir, database, body, &mut packs)?)))
            })?;
            add(record, &bodies)?;
        }
        for pair in table(database, LOCAL) {
            let (name, value) = pair?;
            add(Record::Local { database, name, value: Some(value.to_vec()) }, &[])?;
        }
    }
    Ok(())
}

/// sled writes to a folder that it opens, and ruins it if the disk is full then.
fn copy_index(dir: &Path) -> io::Result<Scratch> {
    let (index, copy) = (dir.join(INDEX), Scratch(dir.join(format!("{DIR_PREFIX}format-1"))));
    let _ = fs::remove_dir_all(&copy.0);
    fs::create_dir_all(copy.0.join("blobs"))?;
    for file in if index.try_exists()? { files_in(&index)? } else { Vec::new() } {
        // sled cannot open a folder in which it left a snapshot unfinished, and does not need that snapshot.
        if file.extension().is_none_or(|extension| extension != "generating") {
            fs::copy(&file, copy.0.join(file.strip_prefix(&index).unwrap_or(&file)))?;
        }
    }
    Ok(copy)
}

/// sled reports corruption as invalid data.
fn unreadable(error: io::Error) -> StoreError {
    match error.kind() {
        ErrorKind::InvalidData => StoreError::Damaged("its index of format 1 cannot be read"),
        _ => error.into(),
    }
}

/// Missing bytes are read as zeros, so the body fails its checksum in the new store as well.
fn read_body(dir: &Path, database: u32, body: &Body, packs: &mut HashMap<u32, File>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; body.extent.length as usize];
    let pack = match packs.entry(body.generation) {
        Entry::Occupied(open) => Ok(open.into_mut()),
        Entry::Vacant(slot) => File::open(dir.join(PACKS).join(format!("{database}-{}", body.generation)))
            .map(|pack| slot.insert(pack)),
    };
    match pack.and_then(|pack| pack.read_exact_at(body.offset, &mut bytes)) {
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => Err(error),
        _ => Ok(bytes),
    }
}
