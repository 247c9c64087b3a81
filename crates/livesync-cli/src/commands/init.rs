use super::connection::JoinArgs;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{safe, say};
use crate::progress::Bar;
use crate::{report, secrets};

/// Create a database from a folder
///
/// The database is encrypted end to end, and its paths are obfuscated. It may already exist if it is empty.
/// DIR is the working directory by default. Repeating the command finishes an interrupted one.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync init https://couch.example.com/notes ~/notes")]
pub struct Args {
    #[command(flatten)]
    join: JoinArgs,
    /// Do not encrypt, so the server can read everything
    #[arg(long)]
    no_encryption: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit> {
    let (mut remote, dir) = (args.join.settings()?, args.join.dir(context).unwrap_or(".".into()));
    let is_new_folder = !dir.exists();
    loop {
        match Bar::during(async |observer| remote.init(&dir, !args.no_encryption, observer).await).await {
            Ok((client, report)) => {
                client.leave().await;
                if !context.json && remote.is_room() {
                    say!(
                        "{} is the first device in the room {}.",
                        safe(client.root().display()),
                        safe(remote.database())
                    );
                    say!(
                        "`livesync daemon` keeps it online, and `livesync setup-uri` invites another device."
                    );
                } else if !context.json {
                    let origin = if is_new_folder { ", a new and empty folder," } else { "" };
                    say!(
                        "{}{origin} now syncs with the database {}.",
                        safe(client.root().display()),
                        safe(remote.database())
                    );
                    say!("`livesync setup-uri` invites another device.");
                }
                report::second_client(client.root());
                return report::summarise(context, &report);
            }
            Err(error) if remote.is_room() => {
                secrets::supply(&mut remote.credentials, Failure::from(error).among_peers(), true)?
            }
            Err(error) => secrets::supply(&mut remote.credentials, error.into(), true)?,
        }
    }
}
