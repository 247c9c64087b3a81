//! One file to a command: its arguments, whose comments are the help, then what it does.

// Outside the macro, where rustfmt finds them.
mod account;
mod backup;
mod cat;
mod clone;
mod completions;
mod config;
mod conflicts;
mod connection;
mod daemon;
mod devices;
mod du;
mod fetch;
mod gc;
mod info;
mod init;
mod lock;
mod log;
mod ls;
mod man;
mod mark_resolved;
mod put;
mod rebuild;
mod rekey;
#[cfg(feature = "p2p")]
mod relay;
mod repair;
mod resolve;
mod restore;
mod restore_backup;
mod rm;
mod serve;
mod setup_uri;
mod status;
mod sync;
mod unlock;
mod verify;

use crate::context::Context;
use crate::failure::{Exit, Result};

macro_rules! commands {
    ($($(#[$condition:meta])? $variant:ident: $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($(#[$condition])? $variant($module::Args),)*
        }

        impl Command {
            pub async fn run(self, context: &Context) -> Result<Exit> {
                match self {
                    $($(#[$condition])? Self::$variant(args) => Box::pin($module::run(args, context)).await,)*
                }
            }
        }
    };
}

commands! {
    Init: init,
    Clone: clone,
    Sync: sync,
    Daemon: daemon,
    Status: status,
    Ls: ls,
    Cat: cat,
    Put: put,
    Rm: rm,
    Info: info,
    Conflicts: conflicts,
    Resolve: resolve,
    Log: log,
    Restore: restore,
    Du: du,
    Verify: verify,
    Repair: repair,
    Gc: gc,
    Backup: backup,
    RestoreBackup: restore_backup,
    Fetch: fetch,
    Rebuild: rebuild,
    Rekey: rekey,
    Lock: lock,
    Unlock: unlock,
    MarkResolved: mark_resolved,
    Devices: devices,
    SetupUri: setup_uri,
    Config: config,
    Serve: serve,
    Account: account,
    #[cfg(feature = "p2p")]
    Relay: relay,
    Completions: completions,
    Man: man,
}

impl Command {
    pub fn is_long_running(&self) -> bool {
        match self {
            Self::Daemon(_) | Self::Serve(_) => true,
            #[cfg(feature = "p2p")]
            Self::Relay(_) => true,
            _ => false,
        }
    }
}
