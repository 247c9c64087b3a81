//! Reaching a folder on another mount than `.livesync`, which no rename can do.
//!
//! Such a mount gets a folder of ours. New content is copied there first, and displaced files are set aside there, so
//! each change is still one rename. `.livesync/transits` lists where those folders were made, one to a line.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use cap_fs_ext::MetadataExt;
use cap_std::fs::Dir;
use datastructure::VaultPath;

use crate::location::Location;
use crate::{Folder, STATE_DIR, platform};

/// The name of such a folder. It is removed whenever it is empty.
pub(crate) const DIR: &str = ".livesync-transit";
/// What the names of new content begin with. Every other file in the folder was set aside.
pub(crate) const STAGED: &str = "staged-";
const LIST: &str = "transits";

/// One such folder.
#[derive(Clone)]
pub(crate) struct Transit {
    pub dir: Arc<Dir>,
    /// Relative to the vault.
    pub path: String,
}

impl Folder {
    /// The folder through which `path` is changed, if no rename leads there from `staging`.
    pub(crate) fn transit_for(&self, path: &VaultPath, staging: &Dir) -> io::Result<Option<Transit>> {
        let prefixes =
            || [String::new()].into_iter().chain(path.folders().map(|folder| format!("{folder}/")));
        let open = |prefix: String| Some((Location::new(&self.dir, &prefix, false).ok()?.dir, prefix));
        let Some((nearest, own)) = prefixes().rev().find_map(open).filter(|(dir, _)| are_apart(staging, dir))
        else {
            return Ok(None);
        };
        let outermost = prefixes().filter_map(open).find(|(dir, _)| !are_apart(dir, &nearest));
        let prefix = outermost.map_or(own, |(_, prefix)| prefix);
        let mut known = self.transits.write();
        if !known.contains(&prefix) {
            let text: String = known.iter().chain([&prefix]).map(|prefix| format!("/{prefix}\n")).collect();
            platform::write_private(&self.root.join(STATE_DIR).join(LIST), text.as_bytes())?;
            known.insert(prefix.clone());
        }
        self.open_transit(&prefix, true).map(Some)
    }

    /// The folders that exist now.
    pub(crate) fn open_transits(&self) -> Vec<Transit> {
        self.transits.read().iter().filter_map(|prefix| self.open_transit(prefix, false).ok()).collect()
    }

    /// Deletes the content that was never placed, and the folders that are then empty. What stays is only clutter.
    pub(crate) fn clear_transits(&self) {
        for Transit { dir, .. } in self.open_transits() {
            let entries = dir.entries().into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(STAGED)) {
                let _ = entry.remove_file();
            }
        }
        self.remove_empty_transits();
    }

    pub(crate) fn remove_empty_transits(&self) {
        for prefix in self.transits.read().iter() {
            let _ = Location::new(&self.dir, prefix, false).and_then(|parent| parent.dir.remove_dir(DIR));
        }
    }

    fn open_transit(&self, prefix: &str, create: bool) -> io::Result<Transit> {
        let path = format!("{prefix}{DIR}");
        Ok(Transit { dir: Location::new(&self.dir, &format!("{path}/"), create)?.dir, path })
    }
}

pub(crate) fn read_list(root: &Path) -> io::Result<BTreeSet<String>> {
    match std::fs::read_to_string(root.join(STATE_DIR).join(LIST)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
        text => Ok(text?.lines().filter_map(|line| line.strip_prefix('/')).map(str::to_owned).collect()),
    }
}

/// Whether no file can be renamed from one folder to the other.
fn are_apart(one: &Dir, other: &Dir) -> bool {
    // A bind mount shares its device. Linux refuses a rename across one before it looks for the file.
    const NO_FILE: &str = ".livesync-no-such-file";
    let device = |dir: &Dir| dir.dir_metadata().ok().map(|found| found.dev());
    device(one) != device(other)
        || one.rename(NO_FILE, other, NO_FILE).is_err_and(|error| error.kind() == ErrorKind::CrossesDevices)
}
