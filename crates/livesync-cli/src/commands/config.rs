use std::path::Path;

use livesync::{Config, Credentials, EncryptHiddenNamesRequest};
use secrecy::ExposeSecret;
use serde_json::Value;

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{ask, can_ask, out, safe, say};
use crate::secrets;

const SECRETS: [&str; 5] = ["user", "password", "turn-password", "passphrase", "id-key"];
/// A setting of the database, and so of every device.
pub const ENCRYPT_HIDDEN_NAMES: &str = "encrypt-hidden-names";

/// Show or change this vault's settings
///
/// They are in .livesync/config.toml, and a running daemon picks changes up. The keys user, password,
/// turn-password, passphrase and id-key replace a stored secret, from a prompt or the environment, and never show it. A passphrase is stored only if
/// it opens the database; `livesync rekey` changes the database's passphrase. The key encrypt-hidden-names changes the
/// database, for every device.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync config\n  livesync config conflicts keep-both\n  \
                        livesync config only Projects Journal\n  livesync config only ''\n  livesync config password")]
pub struct Args {
    /// The setting
    key: Option<String>,
    /// Its new value, or the items of a list
    values: Vec<String>,
}

pub async fn run(Args { key, values }: Args, context: &Context) -> Result<Exit> {
    let root = context.root()?;
    match key.as_deref().map(Config::key).as_deref() {
        None => context.print(&Config::load(&root)?.values(), |all| {
            for (key, value) in all {
                out!("{key} = {}", safe(value));
            }
            Ok(())
        })?,
        Some(key) if SECRETS.contains(&key) => {
            replace_secret(&root, key, &values).await?;
            context.print(&serde_json::json!({ "stored": key }), |_| Ok(()))?;
        }
        Some(ENCRYPT_HIDDEN_NAMES) if values == ["true"] => {
            context.call(EncryptHiddenNamesRequest).await?;
            say!(
                "The database now encrypts the names of hidden files. The plug-in will ask each device to follow."
            );
            context.print(&true, |_| Ok(()))?;
        }
        Some(ENCRYPT_HIDDEN_NAMES) => {
            return Err(Failure::usage(format!("`{ENCRYPT_HIDDEN_NAMES}` can only be set to true")));
        }
        Some(key) if values.is_empty() => context.print(&Config::load(&root)?.get(key)?, show)?,
        Some(key) => {
            let config = Config::load_with(&root, &[(key.to_owned(), values)])?;
            config.save(&root)?;
            let is_absent = |folder: &&String| !root.join(folder.trim_start_matches('/')).exists();
            for folder in config.only.iter().filter(|_| key == "only").filter(is_absent) {
                say!("note: this vault has no folder {} yet", safe(folder));
            }
            context.print(&config.get(key)?, show)?;
        }
    }
    Ok(Exit::Done)
}

fn show(value: &Value) -> Result<()> {
    match value {
        Value::Array(items) => items.iter().try_for_each(show)?,
        Value::String(text) => out!("{}", safe(text)),
        other => out!("{other}"),
    }
    Ok(())
}

async fn replace_secret(root: &Path, key: &str, values: &[String]) -> Result<()> {
    let name = key.to_uppercase().replace('-', "_");
    let secret = match (values, secrets::variable(&name)?) {
        ([user], _) if key == "user" => user.clone(),
        ([], Some(secret)) => secret,
        ([], None) if can_ask() && key == "user" => ask("CouchDB user:")?,
        ([], None) if can_ask() && key == "passphrase" => {
            secrets::prompt("The database's passphrase")?.expose_secret().to_owned()
        }
        ([], None) if can_ask() => secrets::prompt(&format!("New {key}"))?.expose_secret().to_owned(),
        _ => {
            return Err(Failure::usage(format!(
                "`{key}` comes from a prompt or LIVESYNC_{name}, never from an argument, which others can see"
            )));
        }
    };
    if key == "passphrase" {
        secrets::from_environment()?.store_passphrase(root, secret.into()).await?;
        say!(
            "Stored the passphrase, which opens the database. If another device has changed it, run `livesync fetch` next."
        );
        return Ok(());
    }
    let mut credentials = Credentials::load(root)?;
    match key {
        "user" => credentials.user = Some(secret),
        "password" => credentials.password = Some(secret.into()),
        "turn-password" => credentials.turn_password = Some(secret.into()),
        _ => credentials.set_id_key(&secret)?,
    }
    credentials.save(root)?;
    say!("Stored the new {key}.");
    Ok(())
}
