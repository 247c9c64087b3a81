//! What a setup remembers, and the steps that it orders.

use async_trait::async_trait;

use crate::{Choices, FetchMethod, Suspension};

/// A collaborator's own error. It comes back unchanged, as the source of a [`SetupError`](crate::SetupError).
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The state of one vault. The flag and the choices are durable on return, and outlive a reset of the database.
pub trait SetupState: Send + Sync {
    /// Whether [`PAUSE_FILE`](crate::PAUSE_FILE) is at the root of the vault.
    fn is_paused(&self) -> Result<bool, BoxError>;

    /// Whether the flag that marks a setup as unfinished is up.
    fn flag(&self) -> Result<bool, BoxError>;

    /// Raises or removes the flag. It is safe to repeat.
    fn set_flag(&self, up: bool) -> Result<(), BoxError>;

    /// The remembered choices.
    fn choices(&self) -> Result<Option<Choices>, BoxError>;

    /// Remembers choices, or forgets them. It is safe to repeat.
    fn set_choices(&self, choices: Option<Choices>) -> Result<(), BoxError>;

    /// Stops or resumes the watcher and reflection of this process. It need not be durable.
    fn suspend(&self, suspension: Suspension);
}

/// The work of a setup. Each step is safe to repeat after a failure or a crash.
#[async_trait]
pub trait Steps: Send + Sync {
    /// What the scan has to tell.
    type Report: Send;

    /// Completes the local database, resuming where it can. It leaves the vault untouched.
    async fn fetch(&self, method: FetchMethod) -> Result<(), BoxError>;

    /// Brings the vault and the complete database together, one whole file at a time.
    async fn scan(&self, choices: Choices) -> Result<Self::Report, BoxError>;

    /// Marks this device as resolved and clears the checkpoint.
    async fn finalise(&self) -> Result<(), BoxError>;
}
