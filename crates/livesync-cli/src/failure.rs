//! Exit codes, and what to tell a person about each kind of error.

use std::borrow::Cow;
use std::io;

use console::style;
use livesync::ErrorKind;

use crate::output::{self, safe, say};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NeedsAttention = 3,
    Refused = 4,
}

impl Exit {
    pub fn attention_if(condition: bool) -> Self {
        if condition { Self::NeedsAttention } else { Self::Done }
    }
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    pub kind: ErrorKind,
    pub message: String,
    hint: Option<Cow<'static, str>>,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let failure =
            Self { exit: exit(kind), kind, message: message.into(), hint: hint(kind).map(Cow::from) };
        match failure.waiting_peer() {
            Some(name) => {
                failure.hint(format!("if that device is yours, run `livesync devices --accept={name}`"))
            }
            None if kind == ErrorKind::OtherRemote && failure.message.contains(" the room ") => {
                failure.among_peers()
            }
            None => failure,
        }
    }

    /// Replaces a usual hint that names a command which peers refuse.
    pub fn among_peers(self) -> Self {
        match self.kind {
            kind if self.hint.as_deref() != hint(kind) => self,
            ErrorKind::OtherRemote => self.hint("choose another folder, or a copy of the files without .livesync"),
            ErrorKind::WrongPassphrase => self.hint(
                "nothing was written; use the end-to-end passphrase that this vault's other devices have. `livesync config passphrase` stores it while one of them is online",
            ),
            _ => self,
        }
    }

    /// The peer that the message names as waiting, as one word for a shell. A daemon relays only the message.
    pub fn waiting_peer(&self) -> Option<String> {
        let (_, rest) = self.message.split_once('`').filter(|_| self.kind == ErrorKind::PeerWaiting)?;
        Some(output::shell_word(rest.rsplit_once('`')?.0))
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Precondition, message)
    }

    pub fn hint(self, hint: impl Into<Cow<'static, str>>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn report(self, json: bool) -> Exit {
        if self.exit == Exit::Done {
            return self.exit;
        }
        say!("{} {}", style("error:").for_stderr().red().bold(), safe(&self.message));
        self.hint.iter().for_each(|hint| output::hint(hint));
        if let Some(remark) = crate::secrets::remark(self.kind) {
            say!("{} {remark}", style("note:").for_stderr().cyan().bold());
        }
        if json {
            let _ = output::json(
                &serde_json::json!({ "error": { "kind": self.kind, "message": self.message, "hint": self.hint } }),
            );
        }
        self.exit
    }
}

impl From<livesync::Error> for Failure {
    fn from(error: livesync::Error) -> Self {
        Self::new(error.kind(), error.describe())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let failure = Self::new(ErrorKind::Other, error.to_string());
        // Whoever reads our output, such as `head`, has seen enough.
        if error.kind() == io::ErrorKind::BrokenPipe { Self { exit: Exit::Done, ..failure } } else { failure }
    }
}

fn exit(kind: ErrorKind) -> Exit {
    use ErrorKind::*;
    match kind {
        Usage | NoVault | NeedsAccount | NeedsUriPassphrase => Exit::Usage,
        Config | NotFound | StoreDamaged | Denied | TooManyLogins | NoDatabase | Unreachable | Tls
        | NoPeer | NotCouchDb | Undecodable | Other => Exit::Failed,
        OtherRemote | NewerFormat | Precondition | EmptyInput | PullOnly | InUse | Unmounted | Paused
        | Unfinished | Uncopied | Interrupted | Rebuilding | NotEncrypted | NeedsPassphrase | NeedsIdKey
        | WrongPassphrase | WrongIds | Empty | NotEmpty | Unsupported | SaltLost | Locked | Replaced
        | RolledBack | Wiped | NeedsCouchDb | NeedsServer | PeerWaiting | NotAccepted | PeerUnusable
        | Copied | Incompatible | IncompleteMark => Exit::Refused,
    }
}

pub fn hint(kind: ErrorKind) -> Option<&'static str> {
    use ErrorKind::*;
    Some(match kind {
        NoVault => {
            "name the vault with -C DIR, or make one with `livesync init` or `livesync clone`; if it is on a drive, check that the drive is mounted"
        }
        OtherRemote => "choose another folder; if the server has moved, run `livesync config url URL`",
        NewerFormat => "upgrade livesync; nothing was changed",
        PullOnly => {
            "run `livesync config pull-only false` to let this folder send changes; a mirror also needs `livesync config mirror false`"
        }
        EmptyInput => "nothing was changed; if the file is really to be emptied, add --allow-empty",
        InUse => {
            "wait for the other process, or stop it; if it is a daemon, run this as its account and with its XDG_RUNTIME_DIR"
        }
        StoreDamaged => {
            "your files are unharmed; run `livesync fetch`. If the damage remains, delete .livesync/store and fetch again"
        }
        Unmounted => "nothing was deleted on the server; syncing resumes when the folder is back",
        Paused => "delete redflag.md to go on",
        Unfinished => {
            "if an `init`, `clone` or `fetch` was interrupted, repeat it, and it resumes where it stopped. If .livesync/store was lost, `livesync fetch` makes it again and keeps your files"
        }
        Uncopied => {
            "the database and its passphrase are as they were; `livesync verify` names every file that cannot be read, and `livesync repair` fixes what it can"
        }
        Interrupted => "nothing was lost; run that command again, and it goes on where it stopped",
        Rebuilding => {
            "nothing was changed; wait until it has finished, or repeat it on the device where it was begun. If that device is gone, run `livesync rebuild` on one that has the files"
        }
        NotEncrypted => "nothing was changed; `livesync rekey` turns encryption on",
        NeedsAccount => "put the user and password in the URL, or set LIVESYNC_USER and LIVESYNC_PASSWORD",
        NeedsPassphrase => {
            "set LIVESYNC_PASSPHRASE or LIVESYNC_PASSPHRASE_FILE, or in a vault run `livesync config passphrase`; `init --no-encryption` makes a database without one"
        }
        NeedsUriPassphrase => "set LIVESYNC_URI_PASSPHRASE or LIVESYNC_URI_PASSPHRASE_FILE",
        NeedsIdKey => {
            "set LIVESYNC_ID_KEY to the recovery code that the plug-in shows, or use its Setup URI; `clone --pull-only` needs no key"
        }
        WrongPassphrase => {
            "nothing was written; if another device has changed the passphrase, store the new one with `livesync config passphrase`, then run `livesync fetch`. To change it, run `livesync rekey` with the present one"
        }
        WrongIds => {
            "nothing was written; check LIVESYNC_ID_KEY and the passphrase against the plug-in's. After a rekey, `livesync config passphrase` also stores the new id key"
        }
        Denied => {
            "check the user and password (`livesync config password` replaces a stored one, and in a URL % is written %25), that the account may use this database, and any proxy's own login; on CouchDB, creating a database needs a server admin"
        }
        TooManyLogins => {
            "this usually ends within 5 minutes; another device at the same address may be sending an old password"
        }
        NoDatabase => {
            "check the database's name, and that no device is in the middle of a rebuild or a rekey; none was created. `livesync init` makes a new one, and `livesync rebuild` remakes a deleted one from this folder"
        }
        Unreachable => {
            "nothing was lost; check the address, the network and the server's log, then run the same command again"
        }
        NoPeer => {
            "nothing was lost; a peer must be online at the same time, with the same room, room passphrase and relay. `livesync daemon` on one device keeps it so"
        }
        PeerWaiting => "if that device is yours, accept it with `livesync devices --accept NAME`",
        NotAccepted => {
            "accept this device there: in the plug-in when it asks, or with `livesync devices --accept NAME`"
        }
        PeerUnusable => {
            "both devices need the same settings and passphrase; on the one that is wrong, `livesync clone` the other's Setup URI into a new folder"
        }
        NeedsServer => {
            "nothing was changed; to start afresh among peers, run `livesync init` with a new room on a copy of the files without .livesync"
        }
        Tls => {
            "check that the server speaks https at this port; for a private certificate authority, pass --ca-file, or run `livesync config ca-file FILE`"
        }
        NotCouchDb => {
            "check the address and any proxy in front of the server; --header sends a token that a proxy asks for"
        }
        Empty => {
            "if a rebuild or a rekey was interrupted, repeat it; otherwise `livesync init` fills it from a folder"
        }
        NotEmpty => "`livesync clone` joins it, and keeps the files that the folder already has",
        Unsupported => "nothing was written; a later release of livesync may support this database",
        SaltLost => {
            "copy _local/obsidian_livesync_sync_parameters from the original server, or rebuild the database from a device that has the files"
        }
        Locked => {
            "your edits are safe in this folder; `livesync fetch` takes the server's state and keeps them, and `livesync mark-resolved` resumes syncing without a fetch"
        }
        Replaced => {
            "your edits are safe in this folder; `livesync fetch` joins the database as it is now and keeps them. If its passphrase was changed, run `livesync config passphrase` first"
        }
        RolledBack => {
            "your edits are safe in this folder; `livesync fetch` joins the database as it is now and keeps them. A folder that only pulls cannot send back what the server has lost, so fetch on the other devices first"
        }
        Wiped => {
            "your files are safe in this folder; if another device is rebuilding the vault, wait and run `livesync fetch`. Otherwise `livesync rebuild` fills the bucket from this folder"
        }
        Copied => {
            "your edits are safe in this folder; `livesync fetch` keeps them, and gives this folder its own device id. To add a device, use `livesync clone` rather than a copy"
        }
        Incompatible => {
            "nothing was written; check which settings the database should have, then join it again with `livesync fetch` or `livesync clone`"
        }
        Undecodable => {
            "the vault is unchanged; check the passphrase, or add --standard to set such documents aside, then run `livesync verify`"
        }
        IncompleteMark => {
            "nothing was deleted; `livesync verify` names what cannot be read, and `livesync repair` says what can be done"
        }
        Usage | Config | NotFound | Precondition | NeedsCouchDb | Other => return None,
    })
}
