use livesync::{Choices, FetchMethod, FetchRequest, Prefer};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::report;

/// Discard the local database and fetch it again
///
/// Use it after another device has rebuilt the database, or after the server was restored. Files that only this
/// folder has are uploaded, and one that differs stays as a conflict. Repeating the command resumes an interrupted one.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync fetch\n  livesync fetch --prefer remote --delete-extra")]
pub struct Args {
    #[command(flatten)]
    choices: ChoiceArgs,
}

#[derive(clap::Args)]
pub struct ChoiceArgs {
    /// Where a file differs, take the later one or the server's. A replaced file is kept in .livesync/trash/kept
    #[arg(long, value_parser = ["newer", "remote"])]
    prefer: Option<String>,
    /// Move files that the server lacks to the trash, instead of uploading them
    #[arg(long)]
    delete_extra: bool,
    /// Use ordinary replication, which sets aside a document that it cannot decrypt instead of stopping
    #[arg(long)]
    standard: bool,
}

impl ChoiceArgs {
    /// `None` if the user chose nothing, so that an interrupted run keeps its choices.
    pub fn choices(&self) -> Option<Choices> {
        let prefer = match self.prefer.as_deref() {
            Some("newer") => Prefer::Newer,
            Some(_) => Prefer::Remote,
            None => Prefer::Both,
        };
        let method = if self.standard { FetchMethod::Standard } else { FetchMethod::Fast };
        Some(Choices { prefer, delete_extra: self.delete_extra, method })
            .filter(|choices| *choices != Choices::default())
    }
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    report::show(context, &context.call(FetchRequest { choices: args.choices.choices() }).await?)
}
