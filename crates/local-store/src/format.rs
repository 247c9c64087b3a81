//! Which format a folder has, and the migration to the present one.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use crate::base::BaseWriter;
use crate::log::UNFINISHED_BASE;
use crate::record::Segment;
use crate::{Medium, StoreError, format1};

/// The layout of the folder and the log. A higher one is refused.
pub const FORMAT_VERSION: u32 = 2;

const FILE: &str = "format";
const UNFINISHED_FILE: &str = "format.new";
/// The segment that a migration writes. The log after it is created only once the format file says 2.
const MIGRATED: Segment = Segment { number: 1, is_base: true };

/// Leaves the folder in the present format. `medium` and `dir` are the same folder.
///
/// Where the format file is missing or illegible, the folder's other files tell the format.
pub(crate) fn bring_up_to_date(medium: &dyn Medium, dir: &Path) -> Result<(), StoreError> {
    let (names, mut text) = (medium.list()?, [b' '; 16]);
    if names.iter().any(|name| name == FILE) {
        medium.open(FILE)?.read(0, &mut text)?;
    }
    let stated = str::from_utf8(&text).ok().and_then(|text| text.trim().parse().ok());
    if let Some(found) = stated.filter(|found| *found > FORMAT_VERSION) {
        return Err(StoreError::NewerFormat { found });
    }
    let segments: Vec<_> = names.iter().filter_map(|name| Segment::parse(name)).collect();
    if stated != Some(FORMAT_VERSION) {
        if format1::is_in(dir)? {
            if segments.iter().any(|segment| *segment != MIGRATED) {
                return Err(StoreError::Damaged(
                    "its folder holds one store of format 1 and one of format 2",
                ));
            }
            migrate(medium, dir)?;
        }
        let file = medium.open(UNFINISHED_FILE)?;
        file.write(0, &[format!("{FORMAT_VERSION}\n").as_bytes()])?;
        file.sync()?;
        medium.rename(UNFINISHED_FILE, FILE)?;
    } else if !format1::FOLDERS.iter().any(|name| dir.join(name).exists()) {
        return Ok(());
    } else if segments.is_empty() {
        return Err(StoreError::Damaged("its format file says 2, and its folder holds format 1"));
    }
    medium.sync()?;
    for name in format1::FOLDERS {
        match fs::remove_dir_all(dir.join(name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

/// Format 1 is only read, so a migration that fails or is killed simply begins again.
fn migrate(medium: &dyn Medium, dir: &Path) -> Result<(), StoreError> {
    // An earlier attempt would take the room that this one needs.
    let _ = medium.remove(&MIGRATED.to_string());
    let mut writer = BaseWriter::create(medium, MIGRATED)?;
    format1::read(dir, |record, bodies| writer.add(&record, bodies).map(drop))?;
    writer.finish()?;
    medium.rename(UNFINISHED_BASE, &MIGRATED.to_string())?;
    Ok(medium.sync()?)
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;
    use crate::Memory;
    use crate::index::files_in;

    const FIXTURE: &str =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/vault-1/.livesync/store");

    fn read(medium: &Memory, name: &str) -> io::Result<Vec<u8>> {
        let file = medium.open(name)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read(0, &mut bytes).map(|()| bytes)
    }

    fn relative_files(dir: &Path) -> io::Result<Vec<(std::path::PathBuf, Vec<u8>)>> {
        let read = |file: &Path| Ok((file.strip_prefix(dir).unwrap_or(file).to_owned(), fs::read(file)?));
        files_in(dir)?.iter().map(|file| read(file)).collect()
    }

    /// The old store is in a real folder. The migration writes to a simulated disk, which fails at each write in turn.
    #[test]
    fn a_migration_that_is_stopped_at_any_write_leaves_one_of_the_formats_whole() -> Result<(), StoreError> {
        let (original, mut random) = (relative_files(Path::new(FIXTURE))?, fastrand::Rng::with_seed(1));
        let mut bases = Vec::new();
        for (stop, _) in (0..14).flat_map(|stop| (0..3).map(move |round| (stop, round))) {
            let dir = tempfile::tempdir()?;
            for (path, bytes) in &original {
                fs::create_dir_all(dir.path().join(path.parent().unwrap_or(path)))?;
                fs::write(dir.path().join(path), bytes)?;
            }
            let writes_left = Arc::new(AtomicUsize::new(usize::MAX));
            let left = writes_left.clone();
            let disk = Memory::failing(move || {
                let taken = left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1));
                taken.map(drop).map_err(|_| ErrorKind::StorageFull.into())
            });
            let format = disk.open(FILE)?;
            format.write(0, &[b"1\n"]).and(format.sync()).and(disk.sync())?;

            writes_left.store(stop, SeqCst);
            let outcome = bring_up_to_date(&disk, dir.path());
            assert_eq!(outcome.is_ok(), stop == 13, "write {stop}");
            assert!(outcome.is_ok() || relative_files(dir.path())? == original, "write {stop}");

            writes_left.store(usize::MAX, SeqCst);
            disk.cut_power(|bound| random.usize(..bound));
            bring_up_to_date(&disk, dir.path())?;
            assert!(read(&disk, FILE)? == b"2\n" && !format1::is_in(dir.path())?, "write {stop}");
            bases.push(read(&disk, &MIGRATED.to_string())?);
        }
        bases.dedup();
        assert!(bases.len() == 1 && bases[0].len() > 3_000);
        Ok(())
    }
}
