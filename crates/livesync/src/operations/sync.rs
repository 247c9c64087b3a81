use reconciler::{Report, RoundOptions, Scope};
use replicator::Refusal;
use serde::{Deserialize, Serialize};

use crate::{Client, Error, Observer};

/// One round in both directions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SyncRequest {
    /// Reports the plan, and changes neither the vault nor the server.
    pub dry_run: bool,
    /// Lets held deletions through, and any new mass deletion.
    pub allow_deletions: bool,
}

impl Client {
    /// See [`SyncRequest`].
    pub async fn sync(
        &self,
        SyncRequest { dry_run, allow_deletions }: SyncRequest,
        observer: &Observer,
    ) -> Result<Report, Error> {
        let _turn = self.turn.lock().await;
        let is_deletion_allowed = std::sync::Arc::new(move |_: &str| allow_deletions);
        let options = RoundOptions { dry_run, is_deletion_allowed, ..self.round_options(observer)? };
        let session = self.peer.connect_to_pull(self.admit(&options)?, options.now_ms).await?;
        let round = self.reconciler.round(session, options);
        if !dry_run {
            return self.run_until_settled(&round, Scope::Everything).await;
        }
        let milestone = round.session().survey.milestone.as_ref();
        if !self.config.pull_only
            && milestone.is_some_and(|milestone| milestone.locks_out(&self.peer.device().node))
        {
            return Err(Refusal::Locked.into());
        }
        Ok(round.run(Scope::Everything).await?)
    }
}
