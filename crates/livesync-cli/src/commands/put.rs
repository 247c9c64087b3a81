use livesync::{BaseRequest, Expected, PutRequest, Rev, Written, transfer_file};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{can_ask, out, safe, say};
use crate::report;

/// Write standard input to a file, and publish it
///
/// It edits the version that this device last synced, so it is merged with what other devices have changed since. It
/// prints the new revision, which a script can pass to its next --rev.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  echo '- [ ] call back' | livesync put Inbox/today.md --append")]
pub struct Args {
    /// The file
    path: String,
    /// Only if the file is still at this revision
    #[arg(long)]
    rev: Option<Rev>,
    /// Only if there is no such file
    #[arg(long, conflicts_with = "rev")]
    new: bool,
    /// Add to the end of the file. Whole lines begin on a line of their own
    #[arg(long)]
    append: bool,
    /// Let empty input replace a file that has content
    #[arg(long)]
    allow_empty: bool,
}

pub async fn run(Args { path, rev, new, append, allow_empty }: Args, context: &Context) -> Result<Exit> {
    let (path, mut content) = (context.vault_path(&path)?, transfer_file(&context.root()?)?);
    // The input may take a while, and a daemon may bring another device's edit meanwhile.
    let is_plain = rev.is_none() && !new && !append;
    let base = if is_plain { context.call(BaseRequest { path: path.clone() }).await? } else { None };
    if can_ask() {
        say!("Type the content, and end it with Ctrl-D. Ctrl-C changes nothing.");
    }
    std::io::copy(&mut std::io::stdin(), &mut content)?;
    let expected = rev.map_or(if new { Expected::Absent } else { Expected::Anything }, Expected::Revision);
    let request = PutRequest { path, from: content.path().to_owned(), expected, base, append, allow_empty };
    show(context, &context.change(request).await?)
}

pub fn show(context: &Context, written: &Written) -> Result<Exit> {
    context.print(written, |Written { rev, report }| {
        report::kept(&report.kept);
        report::problems(&report.problems);
        if let Some(rev) = rev {
            out!("{}", safe(rev));
        }
        Ok(())
    })?;
    Ok(Exit::attention_if(!written.report.problems.is_empty()))
}
