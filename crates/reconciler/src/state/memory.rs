//! What one round leaves for the next in the same process.

use std::collections::{HashSet, VecDeque};

use datastructure::{DocId, VaultPath};
use parking_lot::Mutex;

use crate::model::*;

/// How long a file counts as new, and how many new files are remembered.
const NEW_FOR_MS: i64 = 30_000;
const MOST_NEW_FILES: usize = 10_000;

/// Every folder that has held a file, to tell a vanished folder from a vanished temporary file.
#[derive(Default)]
pub(crate) struct KnownFolders(Mutex<HashSet<Box<str>>>);

impl KnownFolders {
    pub fn contains(&self, path: &VaultPath) -> bool {
        self.0.lock().contains(path.as_str())
    }

    pub fn add_those_of(&self, file: &VaultPath) {
        let mut folders = self.0.lock();
        let new: Vec<_> = file.folders().rev().take_while(|folder| !folders.contains(*folder)).collect();
        folders.extend(new.into_iter().map(Box::from));
    }

    pub fn replace(&self, folders: HashSet<&str>) {
        *self.0.lock() = folders.into_iter().map(Box::from).collect();
    }
}

/// The files that were just uploaded for the first time, and when. One may yet turn out to have been moved, since a
/// watcher can name the old path of a move later than the new one.
#[derive(Default)]
pub(crate) struct NewFiles(Mutex<VecDeque<(i64, DocId, Seen)>>);

impl NewFiles {
    pub fn add(&self, now_ms: i64, id: DocId, file: Seen) {
        let mut files = self.0.lock();
        if files.len() == MOST_NEW_FILES {
            files.pop_front();
        }
        files.push_back((now_ms, id, file));
    }

    pub fn forget(&self, gone: &HashSet<&DocId>) {
        self.0.lock().retain(|(_, id, _)| !gone.contains(id));
    }

    /// Copies of the wanted files that still count as new.
    pub fn select(&self, now_ms: i64, is_wanted: impl Fn(&Seen) -> bool) -> Vec<(DocId, Seen)> {
        let mut files = self.0.lock();
        files.retain(|(added_ms, ..)| now_ms - added_ms < NEW_FOR_MS);
        let wanted = files.iter().filter(|(.., file)| is_wanted(file));
        wanted.map(|(_, id, file)| (id.clone(), file.clone())).collect()
    }
}
