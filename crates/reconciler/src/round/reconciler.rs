//! What outlives a round, and what can be asked without a connection.

use std::sync::Arc;

use codec::Codec;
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

    /// Whether a file that was set aside has been written to or has come to rest, so that a round is due.
    pub fn replaced_files_need_attention(&self) -> Result<bool> {
        ReplacedFiles::need_attention(&*self.vault, &*self.ledger)
    }

    /// Compares the disk with the ledger, without a connection.
    pub fn scanner<'a>(&'a self, codec: &'a Codec, replica: &'a dyn Replica) -> Scanner<'a> {
        Scanner { vault: &*self.vault, ledger: &*self.ledger, codec, replica, folders: &self.folders }
    }
}
