//! The server's folder: `format`, the accounts, `store/` (a `local-store`) and `uploads/`.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use durable::sync_dir;

use crate::StartError;

/// The layout of the folder, the account, and the server's records in the store. A higher one is refused.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub fn open(dir: &Path) -> Result<Self, StartError> {
        let folder = Self(dir.to_owned());
        create_private(dir)?;
        match folder.read("format", |text| text.trim().parse().ok())? {
            Some(FORMAT_VERSION) => {}
            Some(found) => return Err(StartError::NewerFormat { found }),
            None if is_unused(dir).map_err(at(dir))? => {
                folder.write("format", &format!("{FORMAT_VERSION}\n"))?;
            }
            None => return Err(StartError::ForeignFolder(dir.to_owned())),
        }
        create_private(&folder.store())?;
        create_private(&folder.uploads())?;
        sync_dir(dir).map_err(at(dir))?;
        Ok(folder)
    }

    /// As [`Self::open`], but only if the folder is still there.
    pub fn existing(dir: &Path) -> Result<Self, StartError> {
        fs::metadata(dir.join("format")).map_err(at(dir))?;
        Self::open(dir)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    pub fn uploads(&self) -> PathBuf {
        self.0.join("uploads")
    }

    pub fn read<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, StartError> {
        let path = self.0.join(name);
        let parsed = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => parse(&text.map_err(at(&path))?),
        };
        parsed.map(Some).ok_or_else(|| at(&path)(io::Error::new(ErrorKind::InvalidData, "it is damaged")))
    }

    pub fn names(&self) -> Result<Vec<String>, StartError> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        fs::read_dir(&self.0).and_then(|entries| entries.map(name).collect()).map_err(at(&self.0))
    }

    /// Removes a file durably.
    pub fn remove(&self, name: &str) -> Result<(), StartError> {
        let path = self.0.join(name);
        fs::remove_file(&path).and_then(|()| sync_dir(&self.0)).map_err(at(&path))
    }

    /// Replaces a file whole and durably. Only its owner can read it.
    pub fn write(&self, name: &str, text: &str) -> Result<(), StartError> {
        let path = self.0.join(name);
        let replace = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(text.as_bytes())?;
            // What root writes must stay readable for a server that runs as the folder's owner. Others cannot do this.
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                let _ = fchown(&file, Some(fs::metadata(&self.0)?.uid()), None);
            }
            durable::sync_all(file.as_file())?;
            file.persist(&path)?;
            sync_dir(&self.0)
        };
        replace().map_err(at(&path))
    }
}

/// A fresh volume, or a folder that a file manager has looked at, is not quite empty.
fn is_unused(dir: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let is_hidden_file = entry.file_name().as_encoded_bytes().starts_with(b".") && !entry.path().is_dir();
        if !is_hidden_file && entry.file_name() != "lost+found" {
            return Ok(false);
        }
    }
    Ok(true)
}

fn create_private(dir: &Path) -> Result<(), StartError> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir).map_err(at(dir))
}

fn at(path: &Path) -> impl Fn(io::Error) -> StartError {
    move |source| StartError::File { path: path.to_owned(), source }
}
