//! `.livesync/trash/TIME/PATH` holds what deletions removed, for 30 days. `trash/kept/TIME/PATH` never expires.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use datastructure::VaultPath;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::STATE_DIR;
use crate::location::{Location, open_root};

const LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);
/// One call of `expire` ages the trash by at most this much, since a clock can jump.
const LONGEST_STEP: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Ages are brought up to date no more often than this.
const SHORTEST_STEP: SignedDuration = SignedDuration::from_hours(1);
const TIME_FORMAT: &str = "%Y-%m-%dT%H%M%SZ";

/// The age in seconds of each folder in the trash, as of the Unix second `at`.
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

    /// Finds a free place for a file and creates its folders. The path is relative to the vault.
    pub(crate) fn place(&self, path: &VaultPath, keep: bool) -> io::Result<(String, Location)> {
        let trash = fs::create_dir_all(self.dir()).and_then(|()| open_root(&self.dir()))?;
        for suffix in std::iter::once(String::new()).chain((2..).map(|attempt| format!("-{attempt}"))) {
            let place = format!("{}{}{suffix}/{path}", if keep { "kept/" } else { "" }, self.time);
            match Location::new(&trash, &place, true) {
                Ok(at) if at.is_free()? => return Ok((format!("{STATE_DIR}/trash/{place}"), at)),
                Err(error) if error.kind() != ErrorKind::NotADirectory => return Err(error),
                _ => {}
            }
        }
        Err(ErrorKind::AlreadyExists.into())
    }

    /// Deletes the file at a place that [`Self::place`] gave, and the folders that this leaves empty.
    pub(crate) fn remove(&self, place: &str) -> io::Result<()> {
        let (file, trash) = (self.root.join(place), self.dir());
        fs::remove_file(&file)?;
        file.ancestors().skip(1).take_while(|folder| *folder != trash).try_for_each(fs::remove_dir)
    }

    /// Where the trash is.
    pub fn dir(&self) -> PathBuf {
        self.root.join(STATE_DIR).join("trash")
    }

    /// Deletes what has been in the trash for 30 days, except what is in `trash/kept`.
    ///
    /// A clock may be wrong now, or have been wrong when a folder was named. So a folder expires only when both its
    /// name and the time that has passed between calls say that it is 30 days old.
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
            let time = name.get(..oldest.len()).unwrap_or_default();
            if jiff::fmt::strtime::parse(TIME_FORMAT, time).is_err() {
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

    fn files_in(&self, folder: &Path) -> Vec<String> {
        let entries = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
        let files = entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let paths =
            files.filter_map(|file| Some(file.path().strip_prefix(&self.root).ok()?.display().to_string()));
        BTreeSet::from_iter(paths).into_iter().collect()
    }
}
