use crate::ports::{BoxError, SetupState, Steps};
use crate::{Choices, FetchMethod, Policy, Suspension};

/// While a file of this name is at the root of the vault, nothing runs.
pub const PAUSE_FILE: &str = "redflag.md";

/// Runs a setup, and guards ordinary sync against an unfinished one.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// The vault's flags and switches.
    pub state: &'a dyn SetupState,
}

/// Why a setup stopped, or why sync may not run.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// [`PAUSE_FILE`] exists.
    #[error("paused, because {PAUSE_FILE} is in the vault")]
    Paused,
    /// The local database may be partial.
    #[error("an earlier fetch did not finish")]
    Unfinished,
    /// The fetch failed, and the vault is untouched.
    #[error("the fetch did not finish")]
    Fetch(#[source] BoxError),
    /// The scan failed.
    #[error("could not bring the folder in step with the fetched database")]
    Scan(#[source] BoxError),
    /// Finalisation failed.
    #[error("could not finalise the fetch")]
    Finalise(#[source] BoxError),
    /// A flag or the remembered choices could not be read or written.
    #[error("could not read or record the state of the setup")]
    State(#[source] BoxError),
}

impl Setup<'_> {
    /// Fetches, scans, finalises and cleans up. Without `requested` choices it takes those of the unfinished
    /// setup, or else the defaults.
    ///
    /// After a failure, a drop or a crash, the flag and the choices remain, and the same call resumes.
    pub async fn run<S: Steps>(
        &self,
        steps: &S,
        requested: Option<Choices>,
    ) -> Result<S::Report, SetupError> {
        self.check_pause()?;
        let choices = match requested {
            Some(choices) => choices,
            None => self.unfinished()?.unwrap_or_default(),
        };
        let policy = match choices.method {
            FetchMethod::Fast => Policy::FastFetch,
            FetchMethod::Standard => Policy::Ordinary,
        };
        self.suspended(policy, self.sequence(steps, choices)).await
    }

    /// Refuses while the vault is paused or a setup is unfinished. Ask before every round of ordinary sync.
    pub fn may_sync(&self) -> Result<(), SetupError> {
        self.check_pause()?;
        if self.state.flag().map_err(SetupError::State)? { Err(SetupError::Unfinished) } else { Ok(()) }
    }

    /// Lifts the suspension that a pause or a failed initialisation has left, if sync may run again. Call it only
    /// while no initialisation is under way.
    pub fn resume(&self) -> Result<(), SetupError> {
        self.may_sync().map(|()| self.state.suspend(Suspension::NONE))
    }

    /// The choices of the unfinished setup, if there is one. Choices without the flag are leftovers.
    pub fn unfinished(&self) -> Result<Option<Choices>, SetupError> {
        if !self.state.flag().map_err(SetupError::State)? {
            return Ok(None);
        }
        Ok(Some(self.state.choices().map_err(SetupError::State)?.unwrap_or_default()))
    }

    /// Refuses, and suspends both directions, while [`PAUSE_FILE`] exists.
    pub fn check_pause(&self) -> Result<(), SetupError> {
        if self.state.is_paused().map_err(SetupError::State)? {
            self.state.suspend(Policy::Scram.after(false));
            return Err(SetupError::Paused);
        }
        Ok(())
    }

    /// Runs any initialisation, such as a rebuild, with both directions suspended, then applies `policy`.
    /// If the vault has been paused meanwhile, or the future is dropped, both stay suspended.
    pub async fn suspended<T, E>(
        &self,
        policy: Policy,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.state.suspend(Suspension::BOTH);
        let result = work.await;
        let policy = if matches!(self.state.is_paused(), Ok(false)) { policy } else { Policy::Scram };
        self.state.suspend(policy.after(result.is_ok()));
        result
    }

    async fn sequence<S: Steps>(&self, steps: &S, choices: Choices) -> Result<S::Report, SetupError> {
        // The choices go first and last, so that the flag never stands over older ones or none.
        self.state.set_choices(Some(choices)).map_err(SetupError::State)?;
        self.state.set_flag(true).map_err(SetupError::State)?;
        steps.fetch(choices.method).await.map_err(SetupError::Fetch)?;
        self.check_pause()?;
        let report = steps.scan(choices).await.map_err(SetupError::Scan)?;
        steps.finalise().await.map_err(SetupError::Finalise)?;
        self.state.set_flag(false).map_err(SetupError::State)?;
        self.state.set_choices(None).map_err(SetupError::State)?;
        Ok(report)
    }
}
