//! `.livesync/trash/TIME/PATH` holds what deletions removed, for 30 days. `trash/kept/TIME/PATH` never expires.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use datastructure::VaultPath;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::STATE_DIR;

const LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);
/// The most that one look at the clock adds to the age of the trash, since a clock can jump.
const LONGEST_STEP: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Ages are brought up to date no more often than this.
const SHORTEST_STEP: SignedDuration = SignedDuration::from_hours(1);
const TIME_FORMAT: &str = "%Y-%m-%dT%H%M%SZ";

/// How long each folder of the trash had been seen to wait, at the Unix second `at`.
#[derive(Default, Serialize, Deserialize)]
struct Ages {
    at: i64,
    seconds: BTreeMap<String, i64>,
}

/// The trash of one vault. It need not exist.
pub struct Trash {
    root: PathBuf,
    time: String,
}

impl Trash {
    /// The trash of the vault at `root`. This does not touch the disk.
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), time: Timestamp::now().strftime(TIME_FORMAT).to_string() }
    }

    /// A free place for a file, relative to the vault, with its folders made.
    pub(crate) fn place(&self, path: &VaultPath, for_good: bool) -> io::Result<String> {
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

    /// Where the trash is.
    pub fn dir(&self) -> PathBuf {
        self.root.join(STATE_DIR).join("trash")
    }

    /// Deletes what has been in the trash for 30 days, except what is in `trash/kept`.
    ///
    /// A clock may be wrong now, or have been wrong when a folder was named. So the name must say 30 days, and the
    /// steps that the clock has been seen to take since must add up to as many.
    pub fn expire(&self, now: Timestamp) -> io::Result<()> {
        let file = self.root.join(STATE_DIR).join("trash-ages.json");
        // Without the file every folder starts afresh, which only keeps it longer.
        let old: Ages =
            fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let step = SignedDuration::from_secs(now.as_second().saturating_sub(old.at));
        if step.abs() < SHORTEST_STEP {
            return Ok(());
        }
        let step = step.clamp(SignedDuration::ZERO, LONGEST_STEP).as_secs();
        let oldest = (now - LIFETIME).strftime(TIME_FORMAT).to_string();
        let mut new = Ages { at: now.as_second(), seconds: BTreeMap::new() };
        for entry in fs::read_dir(self.dir()).into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name
                .get(..oldest.len())
                .is_none_or(|time| jiff::fmt::strtime::parse(TIME_FORMAT, time).is_err())
            {
                continue;
            }
            let age = old.seconds.get(&name).map_or(0, |age| age.saturating_add(step));
            if name < oldest && age >= LIFETIME.as_secs() {
                fs::remove_dir_all(entry.path())?;
            } else {
                new.seconds.insert(name, age);
            }
        }
        if new.seconds.is_empty() && old.seconds.is_empty() {
            return Ok(());
        }
        crate::platform::write_private(&file, &serde_json::to_vec(&new)?)
    }

    /// The files in `trash/kept`, relative to the vault.
    pub fn kept(&self) -> Vec<String> {
        self.files_in(&self.dir().join("kept"))
    }

    /// Everything in the trash, relative to the vault.
    pub fn files(&self) -> Vec<String> {
        self.files_in(&self.dir())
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
