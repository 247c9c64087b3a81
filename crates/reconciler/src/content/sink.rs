//! Destinations for assembled files.

use std::io::{self, Write};
use std::sync::Arc;

use datastructure::Metadata;

use crate::model::*;
use crate::ports::{Staged, Staging, Vault};

/// Where assembled files go. It is called on a blocking thread, one file at a time.
pub trait Sink: Send + 'static {
    /// Takes one file's bytes. They are not known to be right until it is closed.
    type Writer: Write + Send + 'static;
    /// What a closed writer becomes.
    type Output: Send + 'static;

    /// Whether a file must have its recorded size, and chunks that match their ids.
    const CHECKS: bool = true;

    /// Begins a file.
    fn open(&mut self) -> io::Result<Self::Writer>;
    /// Ends a file that has passed every check.
    fn close(&mut self, writer: Self::Writer, file: &Metadata, checked: Checked) -> io::Result<Self::Output>;
}

/// Lets a damaged file through, for the user to judge. A chunk that is missing or cannot be decrypted still stops it.
pub struct Unchecked<S>(pub S);

impl<S: Sink> Sink for Unchecked<S> {
    type Writer = S::Writer;
    type Output = S::Output;

    const CHECKS: bool = false;

    fn open(&mut self) -> io::Result<Self::Writer> {
        self.0.open()
    }

    fn close(&mut self, writer: Self::Writer, file: &Metadata, checked: Checked) -> io::Result<Self::Output> {
        self.0.close(writer, file, checked)
    }
}

/// What assembling a file has shown.
#[derive(Clone, Copy, Debug)]
pub struct Checked {
    /// The digest of its bytes.
    pub digest: Digest,
    /// Whether no chunk matches its id, as when another tool chose the ids.
    pub has_foreign_ids: bool,
}

/// Files that are complete or have failed, by their index in the list that is being read.
pub(crate) type Finished<T> = Vec<(usize, Result<T, Cause>)>;

/// Stages files in the vault.
pub(crate) struct Stager(pub Arc<dyn Vault>);

impl Sink for Stager {
    type Writer = Box<dyn Staging>;
    type Output = (Staged, Digest);

    fn open(&mut self) -> io::Result<Self::Writer> {
        self.0.stage()
    }

    fn close(&mut self, writer: Self::Writer, file: &Metadata, checked: Checked) -> io::Result<Self::Output> {
        Ok((writer.finish(file.mtime)?, checked.digest))
    }
}

/// Collects each file in a new `W`: a `Vec` to have its bytes, or an [`io::Sink`] only to check it.
#[derive(Default)]
pub(crate) struct Collecting<W>(std::marker::PhantomData<W>);

impl<W: Write + Default + Send + 'static> Sink for Collecting<W> {
    type Writer = W;
    type Output = (W, Checked);

    fn open(&mut self) -> io::Result<W> {
        Ok(W::default())
    }

    fn close(&mut self, writer: W, _: &Metadata, checked: Checked) -> io::Result<Self::Output> {
        Ok((writer, checked))
    }
}
