//! The backup file: a header, one tagged JSON line for each document, and a last line with the SHA-256 of the rest.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use datastructure::{DocId, RemoteDoc, limits};
use replicator::Exported;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::Error;

const MAGIC: &str = "livesync-backup ";
/// A higher one is refused.
const FORMAT_VERSION: i64 = 1;
const BUFFER_BYTES: usize = 256 << 10;
pub(crate) const BATCH_DOCS: usize = 1_000;
pub(crate) const BATCH_BYTES: usize = 2 << 20;

/// The size of a backup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackedUp {
    /// Revisions and `_local` documents.
    pub documents: u64,
    /// Bytes.
    pub bytes: u64,
}

/// Writes beside the target, which is replaced only by a whole backup.
pub(crate) struct Writer {
    file: BufWriter<NamedTempFile>,
    path: PathBuf,
    digest: Context,
    documents: u64,
    bytes: u64,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self, Error> {
        // Opening a pipe to look at its start would wait for ever.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            let what = if path.is_dir() { "a folder; name a file in it" } else { "not a regular file" };
            return Err(Error::Precondition(format!("{} is {what}", path.display())));
        }
        let mut start = Vec::new();
        let has_other_content = File::open(path)
            .and_then(|old| old.take(MAGIC.len() as u64).read_to_end(&mut start))
            .is_ok_and(|count| count > 0);
        if has_other_content && start != MAGIC.as_bytes() {
            return Err(Error::Precondition(format!("{} exists, and is no backup", path.display())));
        }
        let file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new("."))).map_err(Error::at(path))?;
        let file = BufWriter::with_capacity(BUFFER_BYTES, file);
        let mut writer =
            Self { file, path: path.to_owned(), digest: Context::new(&SHA256), documents: 0, bytes: 0 };
        writer.line(format!("{MAGIC}{FORMAT_VERSION}\n").as_bytes())?;
        Ok(writer)
    }

    pub fn push(&mut self, item: &Exported) -> Result<(), Error> {
        fn tagged(tag: &str, value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
            let mut line = tag.as_bytes().to_vec();
            serde_json::to_writer(&mut line, value)?;
            line.push(b'\n');
            Ok(line)
        }
        let line = match item {
            Exported::Local(doc) => tagged("local ", doc),
            Exported::Ancestor(doc) => tagged("ancestor ", doc),
            Exported::Leaf(doc) => tagged("leaf ", doc),
        };
        self.documents += 1;
        self.line(&line.map_err(|error| Error::at(&self.path)(error.into()))?)
    }

    pub fn finish(mut self) -> Result<BackedUp, Error> {
        self.line(format!("end {}\n", hex::encode(self.digest.clone().finish())).as_bytes())?;
        let persist = || {
            let file = self.file.into_inner()?;
            durable::sync_all(file.as_file())?;
            file.persist(&self.path)?;
            vault_fs::platform::sync_parent(&self.path)
        };
        persist().map_err(Error::at(&self.path))?;
        Ok(BackedUp { documents: self.documents, bytes: self.bytes })
    }

    fn line(&mut self, line: &[u8]) -> Result<(), Error> {
        self.digest.update(line);
        self.bytes += line.len() as u64;
        self.file.write_all(line).map_err(|error| Error::at(&self.path)(error))
    }
}

/// Gives the items in order, and an error at the end unless the file was whole.
pub(crate) struct Reader {
    file: BufReader<File>,
    path: PathBuf,
    digest: Option<Context>,
    line: Vec<u8>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = BufReader::with_capacity(BUFFER_BYTES, File::open(path).map_err(Error::at(path))?);
        let mut reader =
            Self { file, path: path.to_owned(), digest: Some(Context::new(&SHA256)), line: Vec::new() };
        reader.read_line(64)?;
        let version =
            str::from_utf8(&reader.line).ok().and_then(|line| line.strip_prefix(MAGIC)?.trim().parse().ok());
        match version {
            Some(FORMAT_VERSION) => Ok(reader),
            Some(later) if later > FORMAT_VERSION => Err(Error::NewerFormat(later)),
            _ => Err(Error::DamagedBackup("it does not begin like a livesync backup")),
        }
    }

    /// Checks a whole file without parsing it, and gives its checksum.
    pub fn check(path: &Path) -> Result<String, Error> {
        let mut reader = Self::open(path)?;
        while reader.advance()? {}
        Ok(String::from_utf8_lossy(&reader.line[4..]).trim().to_owned())
    }

    /// The size of the item that was read last.
    pub fn item_bytes(&self) -> usize {
        self.line.len()
    }

    /// The next request's worth of leaves, without the version document.
    pub fn next_leaves(&mut self) -> Result<Option<Vec<RemoteDoc>>, Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_DOCS && bytes < BATCH_BYTES {
            match self.next().transpose()? {
                Some(Exported::Leaf(doc)) if doc.id.as_str() != DocId::VERSION => {
                    bytes += self.item_bytes();
                    batch.push(doc);
                }
                Some(_) => {}
                None => break,
            }
        }
        Ok((!batch.is_empty()).then_some(batch))
    }

    /// Reads the next document's line, or checks the last line.
    fn advance(&mut self) -> Result<bool, Error> {
        let Some(before) = self.digest.clone() else { return Ok(false) };
        self.read_line(limits::DOCUMENT_BYTES as u64)?;
        if self.line.ends_with(b"\n") && !self.line.starts_with(b"end ") {
            return Ok(true);
        }
        self.digest = None;
        let has_more = !self.file.fill_buf().map_err(Error::at(&self.path))?.is_empty();
        match self.line == format!("end {}\n", hex::encode(before.finish())).as_bytes() {
            true if !has_more => Ok(false),
            _ if !has_more && !self.line.ends_with(b"\n") => Err(Error::DamagedBackup("it is cut short")),
            _ => Err(Error::DamagedBackup("it fails its checksum")),
        }
    }

    fn read_line(&mut self, limit: u64) -> Result<(), Error> {
        self.line.clear();
        self.file
            .by_ref()
            .take(limit)
            .read_until(b'\n', &mut self.line)
            .map_err(|error| Error::at(&self.path)(error))?;
        self.digest.iter_mut().for_each(|digest| digest.update(&self.line));
        Ok(())
    }

    fn item(&self) -> Option<Exported> {
        let (tag, json) = self.line.split_at(self.line.iter().position(|byte| *byte == b' ')?);
        match tag {
            b"local" => serde_json::from_slice(json).map(Exported::Local).ok(),
            b"ancestor" => serde_json::from_slice(json).map(Exported::Ancestor).ok(),
            b"leaf" => serde_json::from_slice(json).map(Exported::Leaf).ok(),
            _ => None,
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Exported, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.advance() {
            Ok(has_more) => has_more.then(|| self.item().ok_or(Error::DamagedBackup("a line is malformed"))),
            Err(error) => Some(Err(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const WHOLE: &[u8] = include_bytes!("../../../../tests/fixtures/backup-1/notes.lsbackup");

    fn read(bytes: &[u8]) -> Result<usize, Error> {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        Reader::open(file.path())?.try_fold(0, |count, item| item.map(|_| count + 1))
    }

    proptest! {
        #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_change_to_a_backup_is_an_error(
            at: Index,
            removed in prop_oneof![0..40_usize, Just(usize::MAX)],
            noise in prop::collection::vec(prop_oneof![any::<u8>(), select(&b"{}[]\",:-09 \\\n"[..])], 0..12),
        ) {
            let (before, after) = WHOLE.split_at(at.index(WHOLE.len() + 1));
            let changed = [before, &noise, after.get(removed..).unwrap_or_default()].concat();
            prop_assert_eq!(read(&changed).is_ok(), changed == WHOLE);
        }
    }
}
