use livesync::{
    Cause, ConflictsRequest, DraftRequest, ErrorKind, FinishDraftRequest, Keep, Report, ResolveRequest,
    VaultPath,
};

use crate::context::Context;
use crate::editor::Editor;
use crate::failure::{Exit, Failure, Result};
use crate::output::{ask, can_ask, safe, say};
use crate::report;

/// End a conflict on every device
///
/// What is discarded goes to .livesync/trash/kept. Without an option it shows the conflict and asks.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  livesync resolve Projects/plan.md --theirs\n  livesync resolve Projects/plan.md --editor\n  \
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
    /// Merge the two by hand: open $VISUAL or $EDITOR on a draft with conflict markers
    #[arg(long, group = "keep")]
    editor: bool,
    /// Keep this version. The start of its id is enough
    #[arg(long, group = "keep")]
    rev: Option<String>,
}

#[derive(Clone)]
enum Choice {
    Keep(Keep),
    Editor,
}

pub async fn run(
    Args { path, all, mine, theirs, both, editor, rev }: Args,
    context: &Context,
) -> Result<Exit> {
    let path = path.map(|path| context.path(&path)).transpose()?.unwrap_or_default();
    let flag = [(mine, Keep::Mine), (theirs, Keep::Theirs), (both, Keep::Both)]
        .into_iter()
        .find(|(is_set, _)| *is_set);
    let keep = flag.map(|(_, keep)| keep).or(rev.map(Keep::Revision));
    let choice = keep.map(Choice::Keep).or(editor.then_some(Choice::Editor));
    if choice.is_none() && !can_ask() {
        return Err(Failure::usage(
            "say what to keep: --mine, --theirs, --both, --edited, --editor or --rev REV",
        ));
    }
    if !all && !context.root()?.join(&path).is_dir() {
        return report::show(context, &resolve(path, choice, context).await?);
    }

    let mut report = Report::default();
    let mut conflicts = context.call(ConflictsRequest::default()).await?;
    conflicts.retain(|conflict| livesync::is_within(&conflict.path, &path));
    if conflicts.is_empty() {
        say!("No conflicts.");
    }
    for conflict in conflicts {
        match resolve(conflict.path.clone(), choice.clone(), context).await {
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

async fn resolve(path: String, choice: Option<Choice>, context: &Context) -> Result<Report> {
    let choice = match choice {
        Some(choice) => choice,
        None => choose(&path, context).await?,
    };
    match choice {
        Choice::Keep(keep) => context.change(ResolveRequest { path, keep }).await,
        Choice::Editor => merge_by_hand(&path, context).await,
    }
}

async fn merge_by_hand(path: &str, context: &Context) -> Result<Report> {
    let path = VaultPath::new(path).map_err(|error| Failure::usage(format!("{path}: {error}")))?;
    let editor = Editor::from_environment()?;
    let draft = context.call(DraftRequest { path: path.clone() }).await?;
    let outcome = async {
        editor.edit(&draft).await?;
        context.change(FinishDraftRequest { path, draft: draft.clone() }).await
    };
    outcome.await.map_err(|mut failure| {
        if draft.metadata().is_ok_and(|draft| draft.len() > 0) {
            failure.message += &format!("; your text is in {}", draft.display());
        }
        match failure.kind {
            ErrorKind::Precondition => failure.hint(
                "nothing was resolved; the same command opens that draft again, or a new one if it is empty or a version has changed",
            ),
            _ => failure,
        }
    })
}

async fn choose(path: &str, context: &Context) -> Result<Choice> {
    let conflicts = context.call(ConflictsRequest { path: Some(path.to_owned()), diff: true }).await?;
    super::conflicts::show(
        conflicts
            .first()
            .ok_or_else(|| Failure::new(ErrorKind::NotFound, format!("{path} has no conflict")))?,
    )?;
    match ask("Keep [m]ine, [t]heirs or [b]oth, or merge them in an [e]ditor?")?.to_lowercase().as_str() {
        "m" | "mine" => Ok(Choice::Keep(Keep::Mine)),
        "t" | "theirs" => Ok(Choice::Keep(Keep::Theirs)),
        "b" | "both" => Ok(Choice::Keep(Keep::Both)),
        "e" | "editor" => Ok(Choice::Editor),
        _ => Err(Failure::refused("nothing was chosen, and nothing was changed")),
    }
}
