//! One file to a command: its arguments, whose comments are the help, then what it does.

mod invitation;

use crate::context::Context;
use crate::failure::{Exit, Result};

macro_rules! commands {
    ($($variant:ident: $module:ident,)*) => {
        $(mod $module;)*

        #[derive(clap::Subcommand)]
        pub enum Command {
            $($variant($module::Args),)*
        }

        impl Command {
            pub async fn run(self, context: &Context) -> Result<Exit> {
                match self {
                    $(Self::$variant(args) => Box::pin($module::run(args, context)).await,)*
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
    Lock: lock,
    Unlock: unlock,
    MarkResolved: mark_resolved,
    Devices: devices,
    SetupUri: setup_uri,
    Config: config,
    Serve: serve,
    Completions: completions,
    Man: man,
}

impl Command {
    pub fn is_long_running(&self) -> bool {
        matches!(self, Self::Daemon(_) | Self::Serve(_))
    }
}
