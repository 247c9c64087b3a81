use livesync::LockChange;

use crate::context::Context;
use crate::failure::{Exit, Result};

/// Let every device sync again
///
/// A device that missed a rebuild may then merge its old history into the new database.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync unlock")]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> Result<Exit> {
    super::devices::change_lock(context, Some(LockChange::Unlock)).await
}
