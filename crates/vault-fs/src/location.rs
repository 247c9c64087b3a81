//! Reaching a file without following a symbolic link.
//!
//! Each folder is opened from the handle of its parent, and the file is used through the last handle. So a folder
//! that is swapped for a link meanwhile redirects nothing. One `cap-std` call for the whole path would not do: it
//! follows links that stay inside the vault, such as one into `.livesync`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::{Dir, Metadata, OpenOptions};
use reconciler::Cause;

/// A name in an open folder. There need not be a file of that name.
pub(crate) struct Location {
    pub dir: Arc<Dir>,
    pub name: String,
}

impl Location {
    /// Opens the folders that lead to `path`, and with `create` makes those that are missing.
    pub fn new(root: &Arc<Dir>, path: &str, create: bool) -> io::Result<Self> {
        let mut names = path.split('/');
        let name = names.next_back().unwrap_or_default().to_owned();
        let dir = match path.rsplit_once('/').and_then(|(folder, _)| open_at_once(root, folder)) {
            Some(dir) => Arc::new(dir),
            None => names
                .try_fold(root.clone(), |parent, name| open_child(&parent, name, create).map(Arc::new))?,
        };
        Ok(Self { dir, name })
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.dir.symlink_metadata(&self.name)
    }

    pub fn is_free(&self) -> io::Result<bool> {
        self.metadata()
            .map(|_| false)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(true) } else { Err(error) })
    }

    pub fn open(&self) -> io::Result<File> {
        Ok(self
            .dir
            .open_with(&self.name, OpenOptions::new().read(true).follow(FollowSymlinks::No))?
            .into_std())
    }

    pub fn rename(&self, to: &Self) -> io::Result<()> {
        self.dir.rename(&self.name, &to.dir, &to.name)
    }

    /// Copies the content and the mtime to a name that is free. The copy is not yet durable.
    pub fn copy(&self, to: &Self) -> io::Result<()> {
        let mut source = self.open()?;
        let mut copy =
            to.dir.open_with(&to.name, OpenOptions::new().write(true).create_new(true))?.into_std();
        io::copy(&mut source, &mut copy).inspect_err(|_| drop(to.dir.remove_file(&to.name)))?;
        // Some network file systems refuse this, and the content matters more than its time.
        let _ = source.metadata().and_then(|source| copy.set_modified(source.modified()?));
        Ok(())
    }

    /// Removes a file, even a read-only one. By itself Windows does that only on some file systems.
    pub fn remove(&self) -> io::Result<()> {
        self.dir.remove_file(&self.name).or_else(|error| {
            if !self.is_protected() {
                return Err(error);
            }
            let mut permissions = self.metadata()?.permissions();
            permissions.set_readonly(false);
            self.dir.set_permissions(&self.name, permissions)?;
            self.dir.remove_file(&self.name)
        })
    }

    /// Whether this is a read-only file on Windows, which no rename can replace.
    pub fn is_protected(&self) -> bool {
        cfg!(windows) && self.metadata().is_ok_and(|found| found.permissions().readonly())
    }

    pub fn hard_link(&self, to: &Self) -> io::Result<()> {
        self.dir.hard_link(&self.name, &to.dir, &to.name)
    }
}

/// Opens the vault or one of our own folders, which the user may have put behind a link.
pub(crate) fn open_root(path: &Path) -> io::Result<Arc<Dir>> {
    Dir::open_ambient_dir(path, cap_std::ambient_authority()).map(Arc::new)
}

/// Linux can refuse every link along a path in one call. If that fails, opening one folder at a time tells why.
#[cfg(target_os = "linux")]
fn open_at_once(root: &Dir, folder: &str) -> Option<Dir> {
    use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(root, folder, flags, Mode::empty(), resolve).ok().map(Dir::from)
}

#[cfg(not(target_os = "linux"))]
fn open_at_once(_: &Dir, _: &str) -> Option<Dir> {
    None
}

fn open_child(parent: &Dir, name: &str, create: bool) -> io::Result<Dir> {
    parent.open_dir_nofollow(name).or_else(|error| match error.kind() {
        ErrorKind::NotFound if create => {
            let new = parent.create_dir(name).and_then(|()| open_child(parent, name, false))?;
            let _ = crate::access::give_to_parents_owner(parent, &new);
            Ok(new)
        }
        ErrorKind::NotFound => Err(error),
        kind => Err(match parent.symlink_metadata(name) {
            Ok(now) if now.is_symlink() => io::Error::other(Cause::Symlink),
            // It was no folder a moment ago. Its files must not pass for absent.
            Ok(now) if now.is_dir() && kind == ErrorKind::NotADirectory => io::Error::other(Cause::Changing),
            _ => error,
        }),
    })
}

/// Why a [`Location`] could not be reached.
pub(crate) fn explain(error: io::Error, otherwise: fn(io::Error) -> Cause) -> Cause {
    error.downcast().unwrap_or_else(|error| match error.kind() {
        ErrorKind::InvalidFilename => Cause::BadPath("the name is too long for this file system".to_owned()),
        ErrorKind::NotADirectory => Cause::Obstructed,
        ErrorKind::AlreadyExists => Cause::Changing,
        _ => otherwise(error),
    })
}
