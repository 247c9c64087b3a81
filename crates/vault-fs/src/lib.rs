//! An Obsidian vault on the file system: `reconciler`'s [`Vault`](reconciler::ports::Vault).
//!
//! This crate owns which files count, atomic and durable changes, the trash and the watcher. It follows no symbolic
//! link and knows nothing of revisions. It finds out what a file system can do by trying it.
//!
//! ```
//! use reconciler::ports::Vault;
//! use vault_fs::{Folder, Selection};
//!
//! let dir = tempfile::tempdir()?;
//! std::fs::create_dir(dir.path().join(vault_fs::STATE_DIR))?;
//! std::fs::write(dir.path().join(".livesync/ignore"), "*.tmp\n")?;
//! std::fs::write(dir.path().join("note.md"), "hello")?;
//! std::fs::write(dir.path().join("note.tmp"), "scratch")?;
//!
//! let files = Folder::open(dir.path(), Selection::default())?.scan(None)?.files;
//! assert_eq!(files.iter().map(|(path, _)| path.as_str()).collect::<Vec<_>>(), ["note.md"]);
//! # Ok::<(), std::io::Error>(())
//! ```

mod access;
mod changes;
mod folder;
mod ignore_files;
mod location;
mod mounts;
mod names;
pub mod platform;
pub mod private;
mod root;
mod selection;
mod set_aside;
mod spelling;
mod transit;
mod trash;
mod watch;

pub use folder::Folder;
pub use names::missed_by;
pub use root::hand_back;
pub use selection::{FLAG_FILES, Selection};
pub use trash::Trash;
pub use watch::{Due, Watcher};

/// The folder inside a vault that holds this client's state. It also proves that the vault is mounted.
pub const STATE_DIR: &str = ".livesync";
