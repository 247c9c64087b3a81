//! Secrets from the environment or a prompt.

use std::env;
use std::ffi::OsStr;

use livesync::{Credentials, ErrorKind};
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

use crate::failure::{Failure, Result};
use crate::output::{ask, can_ask, say};

/// The variables that hold secrets, without their prefix.
const NAMES: [&str; 8] = [
    "USER",
    "PASSWORD",
    "TURN_PASSWORD",
    "ACCOUNT_PASSWORD",
    "PASSPHRASE",
    "NEW_PASSPHRASE",
    "URI_PASSPHRASE",
    "ID_KEY",
];

/// A command that is not given the secrets.
pub fn command_without(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in NAMES {
        command.env_remove(format!("LIVESYNC_{name}"));
    }
    command
}

/// `LIVESYNC_name`, or the content of the file that `LIVESYNC_name_FILE` names. An empty one counts as unset.
pub fn variable(name: &str) -> Result<Option<String>> {
    let unusable = |message| Failure::new(ErrorKind::Config, message);
    let value = match (env::var(format!("LIVESYNC_{name}")), env::var_os(format!("LIVESYNC_{name}_FILE"))) {
        (Ok(value), _) if !value.is_empty() => value,
        (Err(env::VarError::NotUnicode(_)), _) => {
            return Err(unusable(format!("LIVESYNC_{name} is not UTF-8")));
        }
        (_, Some(file)) if !file.is_empty() => std::fs::read_to_string(&file).map_err(|error| {
            unusable(format!("could not read {}, which LIVESYNC_{name}_FILE names: {error}", file.display()))
        })?,
        _ => return Ok(None),
    };
    // Editors add a BOM and blank lines. Spaces on the secret's own line may be part of it.
    let lines = value.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let secret = lines.filter(|line| !line.trim().is_empty()).collect::<Vec<_>>().join("\n");
    Ok(Some(secret).filter(|secret| !secret.is_empty()))
}

/// Points out an easily missed flaw in a refused secret, such as a trailing space.
pub fn remark(kind: ErrorKind) -> Option<String> {
    let name = match kind {
        ErrorKind::Denied => "PASSWORD",
        ErrorKind::WrongPassphrase => "PASSPHRASE",
        _ => return None,
    };
    let is_set = |name| variable(name).is_ok_and(|value| value.is_some());
    let Some(secret) = variable(name).ok()? else {
        let remark = "LIVESYNC_USER or its file is used in place of any stored user; if it is out of date, change or unset it";
        return (kind == ErrorKind::Denied && is_set("USER")).then(|| remark.to_owned());
    };
    let flaw = match () {
        () if secret.contains('\n') => "has several lines",
        () if secret.trim() != secret => "begins or ends with a space, which counts as part of it",
        () if kind == ErrorKind::WrongPassphrase => {
            "is used in place of any stored passphrase; if it is out of date, change or unset it"
        }
        () => {
            "is used in place of any stored password, as is LIVESYNC_USER for the user; if they are out of date, change or unset them"
        }
    };
    Some(format!("the secret in LIVESYNC_{name} or its file {flaw}"))
}

pub fn from_environment() -> Result<Credentials> {
    let secret = |name| Ok::<_, Failure>(variable(name)?.map(SecretString::from));
    let mut credentials = Credentials {
        user: variable("USER")?,
        password: secret("PASSWORD")?,
        turn_password: secret("TURN_PASSWORD")?,
        passphrase: secret("PASSPHRASE")?,
        ..Credentials::default()
    };
    if let Some(input) = variable("ID_KEY")? {
        credentials.set_id_key(&input)?;
    }
    Ok(credentials)
}

pub fn prompt(label: &str) -> Result<SecretString> {
    let answer = rpassword::prompt_password(format!("{label}: "))?;
    if answer.is_empty() { Err(Failure::usage("nothing was entered")) } else { Ok(answer.into()) }
}

/// For a secret that is being chosen, where a typing mistake would lock the user out.
pub fn prompt_twice(label: &str) -> Result<SecretString> {
    let first = prompt(label)?;
    if prompt("Once more")?.expose_secret() == first.expose_secret() {
        Ok(first)
    } else {
        Err(Failure::usage("the two do not match"))
    }
}

/// Asks for the secret that `failure` says is missing or mistyped. If it is about anything else, or nobody can
/// answer, it is returned.
pub fn supply(credentials: &mut Credentials, failure: Failure, is_new_database: bool) -> Result<()> {
    match failure.kind {
        // The usual hint names a command that needs a vault.
        ErrorKind::Denied => return Err(failure.hint(
            "check the user and password, in the URL (where % is written %25), the settings or LIVESYNC_USER and LIVESYNC_PASSWORD. \
             Check too that the account may use this database, and any proxy's own login; on CouchDB, creating a database needs a server admin",
        )),
        _ if !can_ask() => return Err(failure),
        ErrorKind::NeedsAccount => {
            if credentials.user.is_none() {
                credentials.user = Some(ask("CouchDB user:")?);
            }
            if credentials.password.is_none() {
                credentials.password = Some(prompt("CouchDB password")?);
            }
        }
        ErrorKind::NeedsPassphrase if is_new_database => {
            credentials.passphrase = Some(prompt_twice("New end-to-end passphrase")?)
        }
        ErrorKind::NeedsPassphrase => credentials.passphrase = Some(prompt("End-to-end passphrase")?),
        ErrorKind::WrongPassphrase if variable("PASSPHRASE")?.is_none() => {
            say!("That passphrase does not decrypt this database. Try again, or enter nothing to stop.");
            credentials.passphrase = Some(prompt("End-to-end passphrase").map_err(|_| failure)?)
        }
        ErrorKind::NeedsIdKey => {
            credentials.set_id_key(prompt("Id key (the plug-in's recovery code)")?.expose_secret())?
        }
        _ => return Err(failure),
    }
    Ok(())
}
