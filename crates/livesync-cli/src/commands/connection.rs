//! The arguments that `init` and `clone` share.

use std::path::{Path, PathBuf};

use livesync::{Config, ConnectionSettings, ErrorKind, RemoteSettings, SettingsError, now_ms};
use secrecy::SecretString;

use super::config::ENCRYPT_HIDDEN_NAMES;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::output::can_ask;
use crate::secrets;

#[derive(clap::Args)]
pub struct JoinArgs {
    /// A database URL, an sls+https://, sls+s3:// or sls+p2p:// string, a Setup URI, or a file: one that holds any of
    /// these, the plug-in's data.json, or the official CLI's settings.json
    remote: String,
    /// The vault's folder
    dir: Option<PathBuf>,
    /// Fetch chunks when they are needed, or keep a copy of all of them
    #[arg(long, value_parser = ["on-demand", "all"])]
    chunks: Option<String>,
    /// Also sync .obsidian and other hidden files
    #[arg(long)]
    hidden: bool,
    /// Among peers, sync with the device of this name. Repeat it for several
    #[arg(long, value_name = "NAME")]
    accept_peer: Vec<String>,
    #[command(flatten)]
    connection: ConnectionArgs,
    /// Start with this setting, as `livesync config` lists them. Repeat a key to make a list
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(clap::Args)]
pub struct ConnectionArgs {
    /// Trust the certificate authorities in this PEM file too
    #[arg(long, value_name = "FILE")]
    ca_file: Option<String>,
    /// Send this header with every request
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
}

impl ConnectionArgs {
    pub fn settings(&self, remote: &str) -> Result<ConnectionSettings> {
        let mut settings = ConnectionSettings::new(remote_settings(remote)?, secrets::from_environment()?)?;
        for header in &self.header {
            let (name, value) = header
                .split_once(':')
                .ok_or_else(|| Failure::usage("a header is written as 'Name: value'"))?;
            settings.credentials.headers.push((name.trim().to_owned(), value.trim().to_owned()));
        }
        settings.overrides.extend(self.ca_file.clone().map(|file| ("ca-file".to_owned(), vec![file])));
        Ok(settings)
    }
}

impl JoinArgs {
    /// The folder that the user named, with DIR or with -C.
    pub fn dir(&self, context: &Context) -> Option<PathBuf> {
        self.dir.as_ref().map(|dir| context.start().join(dir)).or(context.vault.clone())
    }

    pub fn settings(&self) -> Result<ConnectionSettings> {
        let mut settings = self.connection.settings(&self.remote)?;
        let flags = [("chunks", self.chunks.as_deref()), ("hidden", self.hidden.then_some("true"))];
        let mut pairs: Vec<_> = flags.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        if !self.accept_peer.is_empty() && !settings.is_room() {
            return Err(Failure::usage("--accept-peer is for an sls+p2p:// remote"));
        }
        pairs.extend(self.accept_peer.iter().map(|name| ("accept-peers", name.as_str())));
        for setting in &self.set {
            pairs.push(
                setting.split_once('=').ok_or_else(|| Failure::usage("a setting is written as KEY=VALUE"))?,
            );
        }
        for (key, value) in pairs {
            if Config::key(key) == ENCRYPT_HIDDEN_NAMES {
                return Err(Failure::usage(format!("`{ENCRYPT_HIDDEN_NAMES}` changes the database, so --set does not take it"))
                    .hint("leave it out, and run `livesync config encrypt-hidden-names true` after `init` or `clone`"));
            }
            match settings.overrides.iter_mut().find(|(known, _)| known == key) {
                Some((_, values)) => values.push(value.to_owned()),
                None => settings.overrides.push((key.to_owned(), vec![value.to_owned()])),
            }
        }
        Ok(settings)
    }
}

/// Reads any form of REMOTE, asking for the passphrase that protects it where need be.
fn remote_settings(remote: &str) -> Result<RemoteSettings> {
    let path = Path::new(remote);
    let file = if path.is_dir() {
        return Err(Failure::usage(format!("{remote} is a folder")).hint(
            "the database comes first, then the folder; a vault's settings are in .obsidian/plugins/obsidian-livesync/data.json",
        ));
    } else if path.exists() {
        let unreadable = |error| Failure::usage(format!("could not read {remote}: {error}"));
        Some(std::fs::read_to_string(path).map_err(unreadable)?)
    } else if path.extension().is_some_and(|suffix| suffix == "json" || suffix == "txt")
        && !remote.contains("://")
    {
        return Err(Failure::usage(format!("there is no file {remote}")));
    } else {
        None
    };
    let text = file.as_deref().unwrap_or(remote);
    let start = text.trim_start_matches(|c: char| !c.is_alphabetic() && c != '{').to_lowercase();
    let parse = |passphrase: Option<&SecretString>| match &start {
        start if start.starts_with("obsidian:") => RemoteSettings::from_setup_uri(text, passphrase, now_ms()),
        start if start.starts_with("sls+") => RemoteSettings::from_connection_string(text),
        start if file.is_none() || start.starts_with("http") => RemoteSettings::from_url(text),
        _ => RemoteSettings::from_settings_file(text, passphrase),
    };
    let settings = match parse(secrets::variable("URI_PASSPHRASE")?.map(SecretString::from).as_ref()) {
        Err(SettingsError::PassphraseNeeded) if can_ask() => {
            parse(Some(&secrets::prompt("Passphrase of the Setup URI or settings")?))
        }
        settings => settings,
    };
    settings.map_err(|error| {
        let failure = Failure::from(livesync::Error::from(error));
        if failure.kind == ErrorKind::Other {
            failure.hint("check its own passphrase (LIVESYNC_URI_PASSPHRASE), which is not the end-to-end one, or make a new Setup URI")
        } else {
            failure
        }
    })
}
