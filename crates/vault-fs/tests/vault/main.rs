//! A real folder, through the `Vault` trait.
#![cfg(test)]

mod changes;
mod ignoring;
#[cfg(unix)]
mod links;
mod selection;
mod trash;

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use datastructure::VaultPath;
use reconciler::Cause;
use reconciler::ports::{Applied, Change, Displaced, Staged, Vault};
use tempfile::TempDir;
use vault_fs::{Folder, STATE_DIR, Selection, Trash};

const MTIME_MS: i64 = 1_700_000_000_000;

fn path(text: &str) -> VaultPath {
    VaultPath::new(text).unwrap()
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

struct Fixture {
    folder: Folder,
    dir: TempDir,
}

impl Fixture {
    /// Each file holds its own path.
    fn new(selection: Selection, files: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join(STATE_DIR)).unwrap();
        let fixture = Self { folder: Folder::open(dir.path(), selection).unwrap(), dir };
        files.iter().for_each(|file| fixture.write(file, file));
        fixture
    }

    fn with(files: &[&str]) -> Self {
        Self::new(Selection::default(), files)
    }

    fn at(&self, file: &str) -> PathBuf {
        self.dir.path().join(file)
    }

    fn trash(&self) -> Trash {
        Trash::new(self.dir.path())
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.at(file).parent().unwrap()).unwrap();
        fs::write(self.at(file), content).unwrap();
    }

    fn text(&self, file: &str) -> String {
        fs::read_to_string(self.at(file)).unwrap()
    }

    fn synced(&self) -> Vec<String> {
        let files = self.folder.scan(None).unwrap().files;
        let mut paths: Vec<_> = files.iter().map(|(path, _)| path.to_string()).collect();
        paths.sort();
        paths
    }

    fn stage(&self, content: &str) -> Staged {
        let mut staging = self.folder.stage().unwrap();
        staging.write_all(content.as_bytes()).unwrap();
        staging.finish(MTIME_MS).unwrap()
    }

    /// A file as it is now.
    fn seen(&self, file: &str, keep: bool) -> Displaced {
        let stat = self.folder.probe(&path(file)).unwrap().unwrap().stat;
        Displaced { path: path(file), stat, keep, set_aside_as: stat.inode.to_string() }
    }

    fn apply(&self, change: Change) -> Result<Applied, Cause> {
        self.folder.apply(vec![change]).unwrap().remove(0)
    }

    fn put(&self, file: &str, content: &str, replacing: Option<Displaced>) -> Result<Applied, Cause> {
        self.apply(Change::Put { staged: self.stage(content), path: path(file), replacing })
    }
}
