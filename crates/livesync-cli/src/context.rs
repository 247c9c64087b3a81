//! What every command needs: its vault, and a way to call it.

use std::path::{Path, PathBuf};

use livesync::{Call, Handle, VaultPath, find_vault};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::{output, secrets};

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
        let handle = Handle::open(&self.root()?, secrets::from_environment()?).await?;
        let outcome = Bar::during(async |observer| handle.call(call, observer).await).await;
        handle.leave().await;
        Ok(outcome?)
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
