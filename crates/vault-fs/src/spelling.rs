//! How this disk spells a path that is asked for in another case or Unicode form.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cap_std::fs::Metadata;
use datastructure::VaultPath;
use parking_lot::Mutex;
use reconciler::plain_spelling;
use unicode_normalization::UnicodeNormalization;

use crate::platform;

/// What has been learnt of the names in one vault.
#[derive(Default)]
pub(crate) struct Spellings {
    /// The paths that scans found in another spelling than the plain one, by the plain one.
    unusual: Mutex<HashMap<String, VaultPath>>,
    /// The names in folders that ignore case, so that a folder is not listed again for each of its files.
    listings: Mutex<HashMap<PathBuf, HashSet<String>>>,
    /// The folders that were seen to tell letter cases apart, so that their other names need no test.
    case_sensitive: Mutex<HashSet<PathBuf>>,
}

impl Spellings {
    /// Takes note of a file or folder that a scan found.
    pub fn note(&self, path: &VaultPath) {
        let plain = plain_spelling(path.as_str());
        if plain != path.as_str() {
            self.unusual.lock().insert(plain.into_owned(), path.clone());
        }
    }

    /// See [`Vault::local_spelling`](reconciler::ports::Vault::local_spelling).
    pub fn local(&self, root: &Path, path: VaultPath) -> VaultPath {
        let (unusual, text) = (self.unusual.lock(), path.as_str());
        // A document in another spelling has an id of its own, which a respelt path would not lead back to.
        if unusual.is_empty() || plain_spelling(text) != text {
            return path;
        }
        let exists = |path: &str| root.join(path).symlink_metadata().is_ok();
        let respelt = path.folders().chain([text]).rev().take_while(|part| !exists(part)).find_map(|part| {
            let local = unusual.get(part).filter(|local| exists(local.as_str()))?;
            VaultPath::new(&format!("{local}{}", &text[part.len()..])).ok()
        });
        respelt.unwrap_or(path)
    }

    /// Call this whenever names may have changed.
    pub fn forget_listings(&self) {
        self.listings.lock().clear();
        self.case_sensitive.lock().clear();
    }

    /// A path as its folders list it. It differs only where a file system ignores case.
    ///
    /// FUSE keeps another inode and another cache for each spelling, so under any other one a file can show old bytes.
    pub fn listed(&self, root: &Path, path: &str) -> String {
        let (mut folder, mut names) = (root.to_owned(), Vec::new());
        for name in path.split('/') {
            let name = self.other_name(&folder, name).unwrap_or_else(|| name.to_owned());
            folder.push(&name);
            names.push(name);
        }
        names.join("/")
    }

    fn other_name(&self, folder: &Path, name: &str) -> Option<String> {
        if self.case_sensitive.lock().contains(folder) {
            return None;
        }
        let swap = |c: char| {
            let other: Vec<_> =
                if c.is_lowercase() { c.to_uppercase().collect() } else { c.to_lowercase().collect() };
            if let [other] = other[..] { other } else { c }
        };
        let swapped: String = name.chars().map(swap).collect();
        let look = |name: &str| {
            folder
                .join(name)
                .symlink_metadata()
                .map(|found| platform::stat(&Metadata::from_just_metadata(found)))
        };
        let before = look(name).ok().filter(|_| swapped != name)?;
        if let Err(error) = look(&swapped) {
            // The file must have been there throughout. Some file systems ignore the case of ASCII letters only.
            if error.kind() == ErrorKind::NotFound
                && name.is_ascii()
                && look(name).is_ok_and(|now| now == before)
            {
                self.case_sensitive.lock().insert(folder.to_owned());
            }
            return None;
        }
        let mut listings = self.listings.lock();
        if listings.get(folder).is_some_and(|names| names.contains(name)) {
            return None;
        }
        // Only a whole and fresh listing may deny a name, since the file then counts as absent.
        let entries =
            fs::read_dir(folder).ok()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let names: HashSet<_> = entries.collect::<std::io::Result<_>>().ok()?;
        let wanted = fold(name);
        let other =
            names.iter().find(|other| fold(other) == wanted).filter(|_| !names.contains(name)).cloned();
        listings.insert(folder.to_owned(), names);
        other
    }
}

/// File systems compare names letter by letter in upper case. So σ and ς are one letter there, and two in an id.
fn fold(name: &str) -> String {
    let upper = |letter: char| Some(letter.to_uppercase()).filter(|upper| upper.len() == 1)?.next();
    name.nfc().flat_map(|letter| upper(letter).unwrap_or(letter).to_lowercase()).collect()
}

/// Whether `path` ends in this name. File systems respell names between NFC and NFD.
pub(crate) fn is_spelt_as(name: &str, path: &VaultPath) -> bool {
    path.as_str().rsplit('/').next().is_some_and(|own| own == name || own.nfc().eq(name.nfc()))
}
