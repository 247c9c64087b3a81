use std::path::Path;

use livesync::{Cause, ConflictsRequest, ErrorKind, Keep, Report, ResolveRequest, Rev};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{ask, can_ask, safe, say};
use crate::report;

/// End a conflict on every device
///
/// What is discarded goes to .livesync/trash/kept. Without an option it shows the conflict and asks.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  livesync resolve Projects/plan.md --theirs\n  livesync resolve Projects/plan.md --edited\n  \
    livesync resolve --all --both"
)]
pub struct Args {
    /// The file, or a folder for every conflict in it
    #[arg(required_unless_present = "all")]
    path: Option<String>,
    /// End every conflict
    #[arg(long, conflicts_with_all = ["path", "rev"])]
    all: bool,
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

pub async fn run(Args { path, all, mine, theirs, both, rev }: Args, context: &Context) -> Result<Exit> {
    let path = path.map(|path| context.path(&path)).transpose()?.unwrap_or_default();
    let flag = [(mine, Keep::Mine), (theirs, Keep::Theirs), (both, Keep::Both)]
        .into_iter()
        .find(|(is_set, _)| *is_set);
    let keep = flag.map(|(_, keep)| keep).or(rev.map(Keep::Revision));
    if keep.is_none() && !can_ask() {
        return Err(Failure::usage("say what to keep: --mine, --theirs, --both, --edited or --rev REV"));
    }
    if !all && !context.root()?.join(&path).is_dir() {
        return report::show(context, &resolve(path, keep, context).await?);
    }

    let mut report = Report::default();
    let mut conflicts = context.call(ConflictsRequest::default()).await?;
    conflicts.retain(|conflict| Path::new(&conflict.path).starts_with(&path));
    if conflicts.is_empty() {
        say!("No conflicts.");
    }
    for conflict in conflicts {
        match resolve(conflict.path.clone(), keep.clone(), context).await {
            Ok(mut one) => {
                one.problems.splice(..0, std::mem::take(&mut report.problems));
                report.extend(one)
            }
            // These concern one file, such as one with three versions. Any other failure would only repeat.
            Err(failure)
                if matches!(
                    failure.kind,
                    ErrorKind::Usage | ErrorKind::NotFound | ErrorKind::Precondition
                ) =>
            {
                say!("not resolved: {}: {}", safe(&conflict.path), safe(&failure.message));
                report.problems.push(Cause::Conflict.at(conflict.path));
            }
            Err(failure) => return Err(failure),
        }
    }
    report::show(context, &report)
}

async fn resolve(path: String, keep: Option<Keep>, context: &Context) -> Result<Report> {
    let keep = match keep {
        Some(keep) => keep,
        None => choose(&path, context).await?,
    };
    context.call(ResolveRequest { path, keep }).await
}

async fn choose(path: &str, context: &Context) -> Result<Keep> {
    let conflicts = context.call(ConflictsRequest { path: Some(path.to_owned()), diff: true }).await?;
    super::conflicts::show(
        conflicts
            .first()
            .ok_or_else(|| Failure::new(ErrorKind::NotFound, format!("{path} has no conflict")))?,
    )?;
    match ask("Keep [m]ine, [t]heirs or [b]oth?")?.to_lowercase().as_str() {
        "m" | "mine" => Ok(Keep::Mine),
        "t" | "theirs" => Ok(Keep::Theirs),
        "b" | "both" => Ok(Keep::Both),
        _ => Err(Failure::refused("nothing was chosen, and nothing was changed")),
    }
}
