use livesync::LockChange;

use crate::context::Context;
use crate::failure::{Exit, Result};

/// Let this device sync with a locked database, without fetching it again
///
/// It moves no data. After a rebuild, use `livesync fetch` instead.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync mark-resolved")]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> Result<Exit> {
    super::devices::change_lock(context, Some(LockChange::MarkResolved)).await
}
