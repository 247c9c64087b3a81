use std::path::PathBuf;

use livesync::ErrorKind;
use secrecy::ExposeSecret;
use serde_json::json;
use server::{AccountError, Accounts};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{out, safe, say};

/// Manage the accounts of `livesync serve`
///
/// An account reaches only the databases that it names. Give each person or phone one, so that it can be shut out
/// alone. A change takes effect on a running server within two seconds.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync account add ~/livesync-data phone --database notes\n  \
    livesync account ls ~/livesync-data\n  livesync account rm ~/livesync-data phone")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make an account, and print its password once
    Add {
        /// The server's folder
        dir: PathBuf,
        /// The account's name
        name: String,
        /// A database that it reaches; can be repeated
        #[arg(long = "database", value_name = "DB", required = true)]
        databases: Vec<String>,
    },
    /// List the accounts besides the admin's, each with its databases
    Ls {
        /// The server's folder
        dir: PathBuf,
    },
    /// Remove an account, and end its connections. Its databases stay
    Rm {
        /// The server's folder
        dir: PathBuf,
        /// The account's name
        name: String,
    },
}

pub async fn run(Args { action }: Args, context: &Context) -> Result<Exit> {
    match action {
        Action::Add { dir, name, databases } => {
            let password = Accounts::open(&dir)?.add(&name, databases.iter().cloned().collect())?;
            let password = password.expose_secret();
            context.print(&json!({ "name": name, "databases": databases, "password": password }), |_| {
                say!("Added {name}. Its password is shown only this once:");
                out!("{password}");
                say!("In a vault, `livesync setup-uri --account {name}` invites a device with it.");
                Ok(())
            })?
        }
        Action::Ls { dir } => {
            let members = Accounts::open(&dir)?.list()?;
            let rows =
                members.iter().map(|member| json!({ "name": member.name, "databases": member.databases }));
            context.print(&Vec::from_iter(rows), |_| {
                for member in &members {
                    let databases = Vec::from_iter(member.databases.iter().map(String::as_str));
                    out!("{}\t{}", safe(&member.name), safe(databases.join(" ")));
                }
                if members.is_empty() {
                    say!("The admin's account is the only one.");
                }
                Ok(())
            })?
        }
        Action::Rm { dir, name } => {
            Accounts::open(&dir)?.remove(&name)?;
            context.print(&json!({ "removed": name }), |_| {
                say!("Removed {name}. A device that used it keeps its notes and the passphrase.");
                Ok(())
            })?
        }
    }
    Ok(Exit::Done)
}

impl From<AccountError> for Failure {
    fn from(error: AccountError) -> Self {
        let message = error.to_string();
        match error {
            AccountError::NoServer(_) => Self::refused(message)
                .hint("name the folder that `livesync serve` uses, and start the server once if it is new"),
            AccountError::BadName | AccountError::BadDatabase(_) => Self::usage(message),
            AccountError::Taken(_) => {
                Self::refused(message).hint("choose another name; `livesync account ls` lists the accounts")
            }
            AccountError::Unknown(_) => {
                Self::new(ErrorKind::NotFound, message).hint("`livesync account ls` lists the accounts")
            }
            AccountError::Folder(error) => super::serve::explained(error),
        }
    }
}
