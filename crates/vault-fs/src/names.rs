//! Names that some devices cannot use, and names that other programs leave behind.

use datastructure::VaultPath;

/// The folders in which a NAS or an operating system keeps thumbnails, snapshots and deleted files.
const LITTER_FOLDERS: [&str; 8] = [
    "@eaDir",
    "#recycle",
    "#snapshot",
    "@Recycle",
    "@Recently-Snapshot",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
];
const LITTER_FILES: [&str; 3] = ["Thumbs.db", "ehthumbs.db", "desktop.ini"];

/// The devices that will not get a file because of its name, if there are any.
pub fn missed_by(path: &VaultPath) -> Option<&'static str> {
    if path.as_str().contains([':', '"', '?', '<', '>', '|', '*', '#']) {
        Some(if path.as_str().contains(':') {
            "Obsidian on Windows and Android, and older plug-ins and official CLIs on any system"
        } else {
            "Obsidian on Windows and Android, and the official CLI"
        })
    } else {
        path.as_str().split('/').any(windows_forbids).then_some("devices that run Windows")
    }
}

/// Whether Windows cannot hold a file or folder of this name. Nor can exFAT and SMB, for the most part.
pub(crate) fn windows_forbids(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end().to_ascii_uppercase();
    let is_digit = |number: &str| number.chars().count() == 1 && "0123456789¹²³".contains(number);
    let is_port = ["COM", "LPT"].iter().any(|port| stem.strip_prefix(port).is_some_and(is_digit));
    let is_device = is_port || ["CON", "PRN", "AUX", "NUL"].contains(&stem.as_str());
    // A short name such as GIT~1 is another way into a folder that is refused.
    let is_alias = ["GIT~", "LIVESY~"].iter().any(|short| stem.starts_with(short));
    is_device || is_alias || name.contains([':', '"', '?', '<', '>', '|', '*']) || name.ends_with(['.', ' '])
}

/// Whether a program made a file or folder of this name for its own use.
pub(crate) fn is_litter(name: &str, is_folder: bool) -> bool {
    let is_among = |names: &[&str]| names.iter().any(|litter| litter.eq_ignore_ascii_case(name));
    if is_folder {
        return is_among(&LITTER_FOLDERS);
    }
    // Office locks documents, never notes, and a note may well be called `~$5 lunches.md`.
    let is_lock = name.starts_with("~$") && !name.ends_with(".md");
    let is_backup = name.ends_with('~') || (name.starts_with('#') && name.ends_with('#'));
    is_lock || is_backup || is_among(&LITTER_FILES)
}
