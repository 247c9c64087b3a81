//! `.livesync/trash/TIME/PATH` holds what deletions removed, for 30 days. `trash/kept/TIME/PATH` never expires.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use datastructure::VaultPath;
use jiff::{SignedDuration, Timestamp};

use crate::{Folder, STATE_DIR};

const LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);
const TIME_FORMAT: &str = "%Y-%m-%dT%H%M%SZ";

pub(crate) struct Trash {
    root: PathBuf,
    time: String,
}

impl Trash {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), time: Timestamp::now().strftime(TIME_FORMAT).to_string() }
    }

    /// A free place for a file, relative to the vault, with its folders made.
    pub fn place(&self, path: &VaultPath, for_good: bool) -> io::Result<String> {
        let shelf = if for_good { "kept/" } else { "" };
        let mut suffix = String::new();
        for attempt in 2.. {
            let place = format!("{STATE_DIR}/trash/{shelf}{}{suffix}/{path}", self.time);
            let absolute = self.root.join(&place);
            match fs::symlink_metadata(&absolute) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return absolute.parent().map_or(Ok(()), fs::create_dir_all).map(|()| place);
                }
                Err(error) if error.kind() != ErrorKind::NotADirectory => return Err(error),
                _ => suffix = format!("-{attempt}"),
            }
        }
        Err(ErrorKind::AlreadyExists.into())
    }
}

impl Folder {
    /// Where the trash is.
    pub fn trash_dir(&self) -> PathBuf {
        self.root.join(STATE_DIR).join("trash")
    }

    /// Deletes what has been in the trash for 30 days, unless it is kept for good.
    pub fn expire_trash(&self) -> io::Result<()> {
        let oldest = (Timestamp::now() - LIFETIME).strftime(TIME_FORMAT).to_string();
        for entry in fs::read_dir(self.trash_dir()).into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_ours = name
                .get(..oldest.len())
                .is_some_and(|time| jiff::fmt::strtime::parse(TIME_FORMAT, time).is_ok());
            if is_ours && name < oldest {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    /// The versions that are kept for good, relative to the vault.
    pub fn kept(&self) -> Vec<String> {
        self.files_in(&self.trash_dir().join("kept"))
    }

    /// Everything in the trash, relative to the vault.
    pub fn trashed(&self) -> Vec<String> {
        self.files_in(&self.trash_dir())
    }

    fn files_in(&self, shelf: &Path) -> Vec<String> {
        let entries = ignore::WalkBuilder::new(shelf).standard_filters(false).build().flatten();
        let files = entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let mut kept: Vec<_> = files
            .filter_map(|file| Some(file.path().strip_prefix(&self.root).ok()?.display().to_string()))
            .collect();
        kept.sort();
        kept
    }
}
