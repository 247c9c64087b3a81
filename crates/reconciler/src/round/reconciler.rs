//! What outlives a round, and what can be asked without a connection.

use std::sync::Arc;

use codec::Codec;
use datastructure::{DocId, VaultPath};
use replicator::StorageError;
use replicator::ports::Replica;

use crate::applying::ReplacedFiles;
use crate::model::*;
use crate::planning::Scanner;
use crate::ports::{Ledger, Vault};
use crate::state::{KnownFolders, NewFiles};

/// A vault and this device's memory of it. Run one round at a time.
#[derive(Clone)]
pub struct Reconciler {
    pub(super) vault: Arc<dyn Vault>,
    pub(super) ledger: Arc<dyn Ledger>,
    pub(super) settings: Settings,
    pub(super) folders: Arc<KnownFolders>,
    pub(super) new_files: Arc<NewFiles>,
}

impl Reconciler {
    /// It touches nothing until a round runs.
    pub fn new(vault: Arc<dyn Vault>, ledger: Arc<dyn Ledger>, settings: Settings) -> Self {
        Self { vault, ledger, settings, folders: Arc::default(), new_files: Arc::default() }
    }

    /// Fails if the vault is not there.
    pub fn ensure_mounted(&self) -> Result<()> {
        self.vault.ensure_mounted()
    }

    /// What differs from the last sync, judged from the disk alone. It changes nothing.
    pub fn local_changes(&self, codec: &Codec, replica: &dyn Replica) -> Result<(Vec<Action>, Vec<Problem>)> {
        self.scanner(codec, replica).local_changes()
    }

    /// Whether a path that a watcher names is worth a round. The event for this device's own write is not.
    pub fn may_have_changed(&self, codec: &Codec, replica: &dyn Replica, path: &VaultPath) -> Result<bool> {
        self.scanner(codec, replica).may_have_changed(path)
    }

    /// The document that a path belongs to.
    pub fn id_for(
        &self,
        codec: &Codec,
        replica: &dyn Replica,
        path: &VaultPath,
    ) -> Result<DocId, StorageError> {
        self.scanner(codec, replica).id_for(path)
    }

    /// Whether a file that was set aside has been written to or has come to rest, so that a round is due.
    pub fn replaced_files_need_attention(&self) -> Result<bool> {
        ReplacedFiles::need_attention(&*self.vault, &*self.ledger)
    }

    pub(super) fn scanner<'a>(&'a self, codec: &'a Codec, replica: &'a dyn Replica) -> Scanner<'a> {
        Scanner { vault: &*self.vault, ledger: &*self.ledger, codec, replica, folders: &self.folders }
    }
}
