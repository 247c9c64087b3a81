use std::io::{self, Write};

use livesync::{ReadRequest, transfer_file};

use crate::context::Context;
use crate::failure::{Exit, Result};

/// Print a file from the database, as of the last sync
///
/// Nothing is printed until the whole file has passed its checks. With --json it describes the revision instead.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync cat Projects/plan.md")]
pub struct Args {
    /// The file
    path: String,
    /// This revision instead of the current one. The start of its id is enough
    #[arg(long)]
    rev: Option<String>,
    /// Print a file that is reported as damaged, as the server has it
    #[arg(long)]
    unchecked: bool,
}

pub async fn run(Args { path, rev, unchecked }: Args, context: &Context) -> Result<Exit> {
    let mut content = transfer_file(&context.root()?)?;
    let file = context
        .call(ReadRequest { path: context.path(&path)?, rev, unchecked, into: content.path().to_owned() })
        .await?;
    context.print(&file, |_| {
        let mut stdout = io::stdout().lock();
        io::copy(content.as_file_mut(), &mut stdout)?;
        Ok(stdout.flush()?)
    })?;
    Ok(Exit::Done)
}
