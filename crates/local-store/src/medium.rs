use std::io;
use std::sync::Arc;

/// The folder of files that holds a [`Store`](crate::Store)'s log.
///
/// A power cut may undo any creation, renaming or removal since the last [`Self::sync`], each on its own.
pub trait Medium: Send + Sync {
    /// The names in the folder.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file, which is created if need be. It can still be read after a renaming or a removal.
    fn open(&self, name: &str) -> io::Result<Arc<dyn MediumFile>>;
    /// Renames a file in one step, replacing any file of the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the folder's names durable.
    fn sync(&self) -> io::Result<()>;
}

/// A file of a [`Medium`].
///
/// A power cut may drop, tear or reorder the changes since the last [`Self::sync`].
pub trait MediumFile: Send + Sync {
    /// Its size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` from `offset` on. Where the file ends first, the rest of the buffer stays as it is.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes `pieces` end to end from `offset` on. A failure may leave some of them written.
    fn write(&self, offset: u64, pieces: &[&[u8]]) -> io::Result<()>;
    /// Cuts the file, or extends it with zeros.
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Makes its content durable.
    fn sync(&self) -> io::Result<()>;
}
