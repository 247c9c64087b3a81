use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::ports::{BoxError, Remote};

const TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_secs(2);

/// The result of the server's compaction. The chunks have been collected in every case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compaction {
    /// The compaction finished.
    Completed,
    /// No compaction was requested.
    Skipped,
    /// The compaction did not finish within two minutes, and may still be running.
    TimedOut,
    /// The compaction could not be started or watched, for this reason.
    Failed(String),
}

pub(crate) async fn compact(remote: &dyn Remote) -> Compaction {
    let finish = async {
        remote.compact().await?;
        // Shards start and finish separately, so one idle reading can fall between two of them.
        let mut idle_readings = 0;
        while idle_readings < 2 {
            sleep(POLL).await;
            idle_readings = if remote.is_compacting().await? { 0 } else { idle_readings + 1 };
        }
        Ok::<_, BoxError>(())
    };
    match timeout(TIMEOUT, finish).await {
        Ok(Ok(())) => Compaction::Completed,
        Ok(Err(error)) => Compaction::Failed(error.to_string()),
        Err(_) => Compaction::TimedOut,
    }
}
