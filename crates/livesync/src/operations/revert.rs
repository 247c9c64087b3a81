//! What `restore` does in a folder that only pulls.

use std::sync::Arc;

use reconciler::{ActionKind, Cause, Problem, RoundOptions, Scope};

use crate::rounds::Rounds;
use crate::{Error, Observer, RestoreRequest, Restored};

/// Syncs, and gives a file or folder the server's state. What differed here goes to `trash/kept`.
pub(super) async fn revert(
    request: RestoreRequest,
    rounds: &Rounds,
    observer: &Observer,
) -> Result<Restored, Error> {
    // Anything else would need a new revision.
    if request.path.is_empty() || request.rev.is_some() || request.at.is_some() || request.deleted {
        return Err(Error::PullOnly);
    }
    let place = request.path.clone();
    let is_within = Arc::new(move |path: &str| reconciler::is_within(path, &place));
    let _lock = rounds.lock().await;
    let mut options = RoundOptions { dry_run: request.dry_run, ..rounds.options(observer)? };
    if !rounds.mirror {
        options.server_wins = is_within.clone();
    }
    if request.allow_deletions {
        options.is_deletion_allowed = is_within.clone();
    }
    let round = rounds.begin_with(options).await?;
    let report = match request.dry_run {
        true => round.run(Scope::Everything).await?,
        false => rounds.run_until_settled(&round, Scope::Everything).await?,
    };
    let paths = |kind| {
        let paths = report.actions.iter().filter(|it| it.kind == kind).map(|it| it.path.to_string());
        paths.filter(|path| is_within(path)).collect()
    };
    // A conflict between other devices does not keep a version from being written.
    let is_obstacle = |problem: &&Problem| is_within(&problem.path) && problem.cause != Cause::Conflict;
    Ok(Restored {
        restored: paths(ActionKind::Download),
        removed: paths(ActionKind::DeleteLocal),
        unavailable: report.problems.iter().filter(is_obstacle).cloned().collect(),
        report,
        ..Restored::default()
    })
}
