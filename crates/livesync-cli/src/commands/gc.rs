use livesync::{CollectRequest, Collected, Compaction, Consent, ErrorKind, now_ms, transfer_file};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{confirm, count, hint, out, safe, say, size};

const DAY_MS: i64 = 24 * 60 * 60 * 1000;
const ABOUT_DEVICES: &str =
    "let every device sync; `livesync devices --forget ID` removes one that is retired";

/// Free the space of chunks that no file needs
///
/// Current files, open conflicts and deleted files stay readable. Older revisions do not, unless --keep-history
/// covers them. This device keeps the collected chunks for 30 days, and revives any that turns out to be needed.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  livesync gc --dry-run\n  livesync gc --yes --keep-history 30 --expire-deleted 180"
)]
pub struct Args {
    /// Only show the plan
    #[arg(long, conflicts_with = "if_devices_agree")]
    dry_run: bool,
    /// Do not ask, even if some device is behind
    #[arg(long)]
    yes: bool,
    /// Do not ask, but stop if some device is behind
    #[arg(long, conflicts_with = "yes")]
    if_devices_agree: bool,
    /// Keep the revisions of this many days. The server is then not asked to compact, which would drop them
    #[arg(long, value_name = "DAYS")]
    keep_history: Option<u32>,
    /// Forget files that were deleted more than this many days ago
    #[arg(long, value_name = "DAYS")]
    expire_deleted: Option<u32>,
    /// Leave compaction to the server's own schedule
    #[arg(long)]
    no_compact: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let ago = |days: u32| now_ms() - i64::from(days) * DAY_MS;
    let is_unattended = args.yes || args.if_devices_agree;
    // It carries what the user has seen and agreed to from the question to the collection.
    let plan_file = if args.dry_run || is_unattended { None } else { Some(transfer_file(&context.root()?)?) };
    let collect = async |consent| {
        let request = CollectRequest {
            consent,
            history_since: args.keep_history.map(ago),
            expire_deleted_before: args.expire_deleted.map(ago),
            skip_compaction: args.no_compact,
            plan_file: plan_file.as_ref().map(|file| file.path().to_owned()),
        };
        // The check of the devices is a collection's only precondition.
        context.call(request).await.map_err(|failure| match failure.kind {
            ErrorKind::Precondition => failure.hint(ABOUT_DEVICES),
            _ => failure,
        })
    };
    if args.dry_run || !is_unattended {
        let plan = collect(Consent::DryRun).await?;
        warn(&plan);
        let summary = format!(
            "{} of {} are unused, and {} would be forgotten.",
            plan.unreachable,
            count(plan.chunks as usize, "chunk"),
            count(plan.expired_files as usize, "deleted file")
        );
        if args.dry_run {
            context.print(&plan, |_| {
                out!("{summary}");
                Ok(())
            })?;
            return Ok(Exit::Done);
        }
        say!("{summary}");
        confirm("Collect them?", false)?;
    }
    let collected =
        collect(if args.if_devices_agree { Consent::IfDevicesAgree } else { Consent::Given }).await?;
    if is_unattended {
        warn(&collected);
    }
    context.print(&collected, show)?;
    Ok(Exit::attention_if(matches!(collected.compaction, Compaction::TimedOut | Compaction::Failed(_))))
}

fn warn(collected: &Collected) {
    collected.warnings.iter().for_each(|warning| say!("warning: {}", safe(warning)));
    if !collected.warnings.is_empty() {
        hint(ABOUT_DEVICES);
    }
}

fn show(
    Collected { collected, revived, expired_files, compaction, bytes_before, bytes_after, .. }: &Collected,
) -> Result<()> {
    out!(
        "Collected {}, revived {revived}, and forgot {}.",
        count(*collected as usize, "chunk"),
        count(*expired_files as usize, "deleted file")
    );
    match compaction {
        Compaction::Completed => {
            out!("The database went from {} to {}.", size(*bytes_before), size(*bytes_after))
        }
        Compaction::Skipped => out!("The space comes back when the server next compacts."),
        Compaction::TimedOut => {
            say!("attention: compaction did not finish within two minutes, and may still be running")
        }
        Compaction::Failed(reason) => {
            say!("attention: compaction failed, which needs an admin of the database: {}", safe(reason))
        }
    }
    Ok(())
}
