use reconciler::{Report, RoundOptions, Scope};
use replicator::{Peer, Refusal};
use serde::{Deserialize, Serialize};

use crate::rounds::Rounds;
use crate::{Error, Observer};

/// One round in both directions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SyncRequest {
    /// Reports the plan, and changes neither the vault nor the server.
    pub dry_run: bool,
    /// Lets held deletions through, and any new mass deletion.
    pub allow_deletions: bool,
}

pub(crate) struct Syncing<'a> {
    pub peer: &'a Peer,
    pub rounds: &'a Rounds,
    pub observer: &'a Observer,
}

impl Syncing<'_> {
    pub async fn sync(&self, SyncRequest { dry_run, allow_deletions }: SyncRequest) -> Result<Report, Error> {
        let _lock = self.rounds.lock().await;
        let is_deletion_allowed = std::sync::Arc::new(move |_: &str| allow_deletions);
        let options = RoundOptions { dry_run, is_deletion_allowed, ..self.rounds.options(self.observer)? };
        let session = self.peer.connect_to_pull(self.rounds.admit(&options)?, options.now_ms).await?;
        let round = self.rounds.on(session, options);
        if !dry_run {
            return self.rounds.run_until_settled(&round, Scope::Everything).await;
        }
        if !self.rounds.pull_only && round.session().control.locks_out(&self.peer.device().node) {
            return Err(Refusal::Locked.into());
        }
        Ok(round.run(Scope::Everything).await?)
    }
}
