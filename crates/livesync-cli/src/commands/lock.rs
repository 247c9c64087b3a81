use livesync::LockChange;

use crate::context::Context;
use crate::failure::{Exit, Result};

/// Keep every other device from syncing
///
/// Each of them must then fetch, or mark itself as resolved. Devices honour the lock; the server does not enforce it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync lock")]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> Result<Exit> {
    super::devices::change_lock(context, Some(LockChange::Lock)).await
}
