//! The collaborators of a fetch ([`LocalDatabase`], [`Source`]) and of a rebuild ([`Server`], [`Folder`]).

use async_trait::async_trait;

use crate::{Checkpoint, Failure};

/// A collaborator's own error. It comes back unchanged, as the source of this crate's errors.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The database that a fetch fills. Every change is durable on return, and safe to repeat.
#[async_trait]
pub trait LocalDatabase: Send + Sync {
    /// The checkpoint last saved, by this crate or by a transfer.
    async fn checkpoint(&self) -> Result<Option<Checkpoint>, BoxError>;

    /// Replaces the checkpoint.
    async fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<(), BoxError>;

    /// Removes the checkpoint, if there is one.
    async fn clear_checkpoint(&self) -> Result<(), BoxError>;

    /// Discards every document. The vault's files stay as they are.
    async fn reset(&self) -> Result<(), BoxError>;

    /// Lets the database be reflected into the vault again.
    async fn resume_reflection(&self) -> Result<(), BoxError>;
}

/// The remote that a fetch copies. A call may repeat a single request, but never starts a transfer over.
#[async_trait]
pub trait Source: Send + Sync {
    /// Asks the server for a text that changes when the database is another one, or has been rebuilt.
    async fn identity(&self) -> Result<String, Failure>;

    /// Copies everything after `from.seq` by `from.method`, saving [`Checkpoint::at`] as rows become durable.
    async fn transfer(&self, from: &Checkpoint) -> Result<(), Failure>;

    /// Adds this device to the accepted ones. It is safe to repeat.
    async fn mark_resolved(&self) -> Result<(), BoxError>;
}

/// The remote that a rebuild overwrites.
#[async_trait]
pub trait Server: Send + Sync {
    /// Checks, without changing anything, that this account may delete and create the database.
    async fn preflight(&self) -> Result<(), BoxError>;

    /// Asks the server whether the database exists.
    async fn exists(&self) -> Result<bool, BoxError>;

    /// Whether the database is the new one that an interrupted run made. It is then filled, not deleted again.
    async fn is_begun(&self) -> Result<bool, BoxError> {
        Ok(false)
    }

    /// Locks out every device but this one.
    async fn lock(&self) -> Result<(), BoxError>;

    /// Deletes the database.
    async fn delete(&self) -> Result<(), BoxError>;

    /// Creates the database, and fails if someone else has just done so.
    async fn create(&self) -> Result<(), BoxError>;

    /// Writes a locked milestone that accepts this device alone, a new salt and the version document. After
    /// [`Self::is_begun`], it adds only what is missing.
    async fn initialise(&self) -> Result<(), BoxError>;

    /// Reads those back, and tells whether they are what was written.
    async fn is_initialised(&self) -> Result<bool, BoxError>;

    /// Tells other devices that the database is whole, so that they may join it. It is safe to repeat.
    async fn finish(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

/// The folder that a rebuild takes as the truth, and its owner.
#[async_trait]
pub trait Folder: Send + Sync {
    /// Whether the owner agrees to lose whatever only the server has.
    async fn confirm(&self) -> Result<bool, BoxError>;

    /// Checks, without changing anything, that the folder is there and its files can be read.
    async fn preflight(&self) -> Result<(), BoxError>;

    /// Copies whatever only the old database has to a safe place. The copy is durable on return.
    async fn preserve(&self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Discards the local database, but keeps the node id that the new lock accepts. After [`Server::is_begun`], it
    /// may keep what the interrupted run stored.
    async fn reset(&self) -> Result<(), BoxError>;

    /// Stores every file afresh and pushes it.
    async fn upload(&self) -> Result<(), BoxError>;

    /// Asks the server whether it has everything that was stored.
    async fn is_uploaded(&self) -> Result<bool, BoxError>;
}
