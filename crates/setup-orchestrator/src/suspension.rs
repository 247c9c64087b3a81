/// Which directions between the vault and the local database are stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suspension {
    /// Changed files are not stored.
    pub watching: bool,
    /// Documents are not written to the vault.
    pub reflection: bool,
}

impl Suspension {
    /// Both are stopped.
    pub const BOTH: Self = Self { watching: true, reflection: true };
    /// Both run.
    pub const NONE: Self = Self { watching: false, reflection: false };
}

/// What stays suspended once an initialisation has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Standard Fetch and rebuild: watching always resumes, and reflection does if they finish.
    Ordinary,
    /// The emergency stop: nothing resumes.
    Scram,
    /// Fast Fetch: success resumes both, and failure neither.
    FastFetch,
}

impl Policy {
    /// The state to leave behind.
    pub fn after(self, succeeded: bool) -> Suspension {
        match (self, succeeded) {
            (Self::Scram, _) | (Self::FastFetch, false) => Suspension::BOTH,
            (Self::Ordinary, false) => Suspension { watching: false, reflection: true },
            (Self::Ordinary | Self::FastFetch, true) => Suspension::NONE,
        }
    }
}
