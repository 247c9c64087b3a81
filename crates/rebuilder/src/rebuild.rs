use std::fmt;

use crate::ports::{BoxError, Folder, Server};

/// Overwrites the server with the files of one folder.
#[derive(Clone, Copy)]
pub struct Rebuild<'a> {
    /// What is overwritten.
    pub server: &'a dyn Server,
    /// What is kept.
    pub folder: &'a dyn Folder,
}

/// The steps of a rebuild, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// Ask the owner.
    Confirm,
    /// Check the folder and the account's rights.
    Preflight,
    /// Lock the old database, and save what only it has.
    Lock,
    /// Delete it.
    Delete,
    /// See that it is gone.
    VerifyDeleted,
    /// Create the new one.
    Create,
    /// Give it a lock and a new salt.
    Initialise,
    /// Read those back.
    VerifyInitialised,
    /// Discard the local database.
    ResetLocal,
    /// Store and push every file.
    Upload,
    /// See that the server has them, and let other devices join.
    VerifyUploaded,
}

/// Why a rebuild stopped. No later step was tried, and running it again is safe.
#[derive(Debug, thiserror::Error)]
pub enum RebuildError {
    /// The owner said no. Nothing has changed.
    #[error("the rebuild was not confirmed")]
    Declined,
    /// A step failed.
    #[error("the rebuild stopped while {step}")]
    Failed {
        /// The step that failed.
        step: Step,
        /// The collaborator's error.
        source: BoxError,
    },
}

impl Rebuild<'_> {
    /// Runs every step, telling `begin` of each.
    pub async fn run(&self, mut begin: impl FnMut(Step) + Send) -> Result<(), RebuildError> {
        let Self { server, folder } = *self;
        let begin = &mut begin;
        if !run(begin, Step::Confirm, async { folder.confirm().await }).await? {
            return Err(RebuildError::Declined);
        }
        let preflight = async {
            folder.preflight().await?;
            server.preflight().await?;
            let exists = server.exists().await?;
            Ok((exists, exists && server.is_begun().await?))
        };
        // An earlier rebuild may have stopped between deleting and creating, or after creating.
        let (exists, is_begun) = run(begin, Step::Preflight, preflight).await?;
        if exists && !is_begun {
            let secure = async {
                server.lock().await?;
                folder.preserve().await
            };
            run(begin, Step::Lock, secure).await?;
            run(begin, Step::Delete, async { server.delete().await }).await?;
            let gone = async { require(!server.exists().await?, "the database is still there") };
            run(begin, Step::VerifyDeleted, gone).await?;
        }
        if !is_begun {
            run(begin, Step::Create, async { server.create().await }).await?;
        }
        run(begin, Step::Initialise, async { server.initialise().await }).await?;
        let ours =
            async { require(server.is_initialised().await?, "the salt or the lock is not the one written") };
        run(begin, Step::VerifyInitialised, ours).await?;
        run(begin, Step::ResetLocal, async { folder.reset().await }).await?;
        run(begin, Step::Upload, async { folder.upload().await }).await?;
        let whole = async {
            require(folder.is_uploaded().await?, "the server lacks some of what was sent")?;
            server.finish().await
        };
        run(begin, Step::VerifyUploaded, whole).await
    }
}

async fn run<T>(
    begin: &mut impl FnMut(Step),
    step: Step,
    work: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, RebuildError> {
    begin(step);
    work.await.map_err(|source| RebuildError::Failed { step, source })
}

fn require(holds: bool, otherwise: &str) -> Result<(), BoxError> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Confirm => "asking for confirmation",
            Self::Preflight => "checking the folder and the account",
            Self::Lock => "locking the remote database",
            Self::Delete => "deleting the remote database",
            Self::VerifyDeleted => "checking that the remote database is gone",
            Self::Create => "creating the remote database",
            Self::Initialise => "initialising the remote database",
            Self::VerifyInitialised => "checking the new salt and lock",
            Self::ResetLocal => "resetting the local database",
            Self::Upload => "uploading the files",
            Self::VerifyUploaded => "checking the upload",
        })
    }
}
