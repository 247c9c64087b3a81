use livesync::{ConflictsRequest, Keep, ResolveRequest, Rev};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{ask, can_ask};
use crate::report;

/// End a conflict on every device
///
/// What is discarded goes to .livesync/trash/kept. Without an option it shows the conflict and asks.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  livesync resolve Projects/plan.md --theirs\n  livesync resolve Projects/plan.md --edited"
)]
pub struct Args {
    /// The file
    path: String,
    /// Keep the file as it now is in this folder, with any edit that you have made to it
    #[arg(long, visible_alias = "edited", group = "keep")]
    mine: bool,
    /// Keep the other version
    #[arg(long, group = "keep")]
    theirs: bool,
    /// Keep the file, and put each other version beside it as a conflict copy
    #[arg(long, group = "keep")]
    both: bool,
    /// Keep this version
    #[arg(long, group = "keep")]
    rev: Option<Rev>,
}

pub async fn run(Args { path, mine, theirs, both, rev }: Args, context: &Context) -> Result<Exit> {
    let path = context.path(&path)?;
    let flag = [(mine, Keep::Mine), (theirs, Keep::Theirs), (both, Keep::Both)]
        .into_iter()
        .find(|(is_set, _)| *is_set);
    let keep = match flag.map(|(_, keep)| keep).or(rev.map(Keep::Revision)) {
        Some(keep) => keep,
        None if can_ask() => choose(&path, context).await?,
        None => {
            return Err(Failure::usage("say what to keep: --mine, --theirs, --both, --edited or --rev REV"));
        }
    };
    report::show(context, &context.call(ResolveRequest { path, keep }).await?)
}

async fn choose(path: &str, context: &Context) -> Result<Keep> {
    let conflicts = context.call(ConflictsRequest { path: Some(path.to_owned()), diff: true }).await?;
    super::conflicts::show(
        conflicts
            .first()
            .ok_or_else(|| Failure::new(livesync::ErrorKind::NotFound, format!("{path} has no conflict")))?,
    )?;
    match ask("Keep [m]ine, [t]heirs or [b]oth?")?.to_lowercase().as_str() {
        "m" | "mine" => Ok(Keep::Mine),
        "t" | "theirs" => Ok(Keep::Theirs),
        "b" | "both" => Ok(Keep::Both),
        _ => Err(Failure::refused("nothing was chosen, and nothing was changed")),
    }
}
