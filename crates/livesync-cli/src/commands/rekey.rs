use livesync::{RekeyPlan, RekeyPlanRequest, RekeyReport, RekeyRequest};
use secrecy::ExposeSecret;

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{can_ask, confirm, count, say};
use crate::{report, secrets};

/// Change the passphrase, or turn encryption and obfuscation on
///
/// It copies everything on the server under the new passphrase, also files that this folder leaves out and open
/// conflicts, and then replaces the database, which needs a server admin. Earlier revisions are lost. The new
/// passphrase comes from a prompt or LIVESYNC_NEW_PASSPHRASE. Each other device then runs `livesync config passphrase`
/// and `livesync fetch`. Repeating the command finishes an interrupted one.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync rekey")]
pub struct Args {
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub async fn run(Args { yes }: Args, context: &Context) -> Result<Exit> {
    let given = secrets::variable("NEW_PASSPHRASE")?;
    // Among peers the plan is refused, whatever the passphrase.
    if given.is_none() && !can_ask() && !context.is_among_peers() {
        return Err(Failure::usage("the new passphrase is missing, and there is no terminal")
            .hint("set LIVESYNC_NEW_PASSPHRASE or LIVESYNC_NEW_PASSPHRASE_FILE"));
    }
    let rekey = given.clone().map(|passphrase| RekeyRequest { passphrase });
    let plan = context.call(RekeyPlanRequest { rekey }).await?;
    if plan.resumes {
        say!("Finishing the rekey that was interrupted. It needs the same new passphrase.");
    } else if !plan.is_needless {
        show(&plan);
        confirm("Replace the database?", yes)?;
    }
    let passphrase = match given {
        Some(passphrase) => passphrase,
        None => secrets::prompt_twice("New end-to-end passphrase")?.expose_secret().to_owned(),
    };
    let is_outranked = secrets::variable("PASSPHRASE")?.is_some_and(|old| old != passphrase);
    let RekeyReport { replaced, report } = context.call(RekeyRequest { passphrase }).await?;
    let exit = report::summarise(context, &report)?;
    if !replaced {
        say!("The database already has that passphrase, so it was left as it is.");
        return Ok(exit);
    }
    say!("The database has the new passphrase. On each other device, run `livesync config passphrase`, then");
    say!("`livesync fetch`. The plug-in needs a new `livesync setup-uri`.");
    if is_outranked {
        say!(
            "note: LIVESYNC_PASSPHRASE or its file still holds the old passphrase; change it, also for a daemon"
        );
    }
    if secrets::variable("ID_KEY")?.is_some() {
        say!("note: the id key now comes from the new passphrase; set LIVESYNC_ID_KEY to that passphrase");
    }
    Ok(exit)
}

fn show(plan: &RekeyPlan) {
    say!("This replaces the database with one under the new passphrase, with obfuscated paths.");
    say!(
        "It keeps {}, open conflicts, and deleted files whose content is still there.",
        count(plan.files, "file")
    );
    say!("Each device keeps its own history of notes, but loses that of attachments.");
    match plan.revisions {
        0 => say!("The server has no earlier revisions to lose."),
        revisions => say!(
            "The server's history is lost: {} of {}. `livesync backup` saves it, under the old passphrase.",
            count(revisions, "earlier revision"),
            count(plan.files_with_history, "file")
        ),
    }
    if plan.other_documents > 0 {
        say!("Also lost: {} of a type other than a file.", count(plan.other_documents, "document"));
    }
    say!("The other devices stop syncing until they have the new passphrase. Their unsent edits stay.");
    say!(
        "Sync every device first. Afterwards, an unsent edit to a file that changed elsewhere is a conflict,"
    );
    say!("and a clone into a folder of old copies may bring deleted files back.");
}
