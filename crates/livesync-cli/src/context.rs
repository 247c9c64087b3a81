//! What every command needs: its vault, and a way to call it.

use std::path::{Path, PathBuf};
use std::sync::Once;

use livesync::{Call, Config, Handle, VaultPath, find_vault};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::{output, secrets};

pub const NOT_SENT: &str = "only this device has these changes; run `livesync sync` while a peer is online";

pub struct Context {
    /// As given with `-C`.
    pub vault: Option<PathBuf>,
    pub json: bool,
}

impl Context {
    pub fn root(&self) -> Result<PathBuf> {
        Ok(find_vault(self.start())?)
    }

    /// Where relative paths begin.
    pub fn start(&self) -> &Path {
        self.vault.as_deref().unwrap_or(Path::new("."))
    }

    /// Serves one request, through the daemon if one is running.
    pub async fn call<C: Call>(&self, call: C) -> Result<C::Output> {
        Ok(self.serve(call).await?.0)
    }

    /// The same for a request that changes files. Among peers only a daemon sends such a change by itself.
    pub async fn change<C: Call>(&self, call: C) -> Result<C::Output> {
        static REMINDER: Once = Once::new();
        let (answer, handle) = self.serve(call).await?;
        if matches!(handle, Handle::Local(client) if client.has_unsent_changes().unwrap_or(true)) {
            REMINDER.call_once(|| output::hint(NOT_SENT));
        }
        Ok(answer)
    }

    async fn serve<C: Call>(&self, call: C) -> Result<(C::Output, Handle)> {
        let handle = Handle::open(&self.root()?, secrets::from_environment()?).await?;
        let outcome = Bar::during(async |observer| handle.call(call, observer).await).await;
        handle.leave().await;
        Ok((outcome?, handle))
    }

    /// Whether the vault syncs with other devices and not with a server.
    pub fn is_among_peers(&self) -> bool {
        self.root().is_ok_and(|root| Config::load(&root).is_ok_and(|config| config.room.is_some()))
    }

    /// Prints `value` as JSON if that was asked for, and otherwise calls `show`.
    pub fn print<T: Serialize>(&self, value: &T, show: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        if self.json { output::json(value) } else { show(value) }
    }

    /// A path as the user typed it, from the vault's root. As in Git, it is relative to the working directory.
    pub fn path(&self, typed: &str) -> Result<String> {
        let root = self.root()?;
        if ["i:", "ix:", "ps:"].iter().any(|prefix| typed.starts_with(prefix)) {
            return Ok(typed.to_owned());
        }
        let mut absolute = PathBuf::new();
        for component in self.start().canonicalize()?.join(typed).components() {
            match component {
                std::path::Component::ParentDir => drop(absolute.pop()),
                other => absolute.push(other),
            }
        }
        let relative = absolute
            .strip_prefix(&root)
            .map_err(|_| Failure::usage(format!("{typed} is outside the vault")))?;
        Ok(relative.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"))
    }

    pub fn vault_path(&self, typed: &str) -> Result<VaultPath> {
        VaultPath::new(&self.path(typed)?).map_err(|error| Failure::usage(format!("{typed}: {error}")))
    }
}
