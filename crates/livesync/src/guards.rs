//! What stops a sync: a pause, an unfinished setup or rebuild, and a store that has lost writes.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use replicator::Refusal;
use replicator::ports::Replica;
use setup_orchestrator::ports::{BoxError, SetupState};
use setup_orchestrator::{Choices, PAUSE_FILE, Setup, SetupError, Suspension};

use crate::attempt::Attempt;
use crate::{Error, State};

pub(crate) struct Guards {
    root: PathBuf,
    state: Arc<State>,
    /// The daemon reads its `watching`, and [`Self::admit`] its `reflection`.
    suspension: Mutex<Suspension>,
}

impl Guards {
    pub fn new(root: PathBuf, state: Arc<State>) -> Self {
        Self { root, state, suspension: Suspension::NONE.into() }
    }

    pub fn setup(&self) -> Setup<'_> {
        Setup { state: self }
    }

    pub fn suspension(&self) -> Suspension {
        *self.suspension.lock()
    }

    /// Refuses an ordinary round.
    pub fn admit(&self) -> Result<(), Error> {
        Attempt::ensure_none(&self.root)?;
        self.state.ensure_no_gaps()?;
        self.setup().may_sync()?;
        if self.suspension().reflection { Err(SetupError::Unfinished.into()) } else { Ok(()) }
    }

    /// Lifts a suspension whose cause has gone. One that stays is reported by [`Self::admit`].
    pub fn resume(&self) {
        if self.suspension() != Suspension::NONE && Attempt::ensure_none(&self.root).is_ok() {
            let _ = self.setup().resume();
        }
    }

    /// Refuses while the local database may be partial.
    pub fn ensure_complete(&self) -> Result<(), Error> {
        if self.setup().unfinished()?.is_some() {
            return Err(SetupError::Unfinished.into());
        }
        self.state.membership()?.ok_or(Refusal::NotJoined)?;
        Ok(())
    }
}

impl SetupState for Guards {
    fn is_paused(&self) -> Result<bool, BoxError> {
        Ok(self.root.join(PAUSE_FILE).try_exists()?)
    }

    fn flag(&self) -> Result<bool, BoxError> {
        Ok(self.state.value("setup-flag")?.unwrap_or(false))
    }

    fn set_flag(&self, up: bool) -> Result<(), BoxError> {
        self.state.set_value("setup-flag", up.then_some(&true))?;
        self.state.flush()
    }

    fn choices(&self) -> Result<Option<Choices>, BoxError> {
        self.state.value("setup-choices")
    }

    fn set_choices(&self, choices: Option<Choices>) -> Result<(), BoxError> {
        self.state.set_value("setup-choices", choices.as_ref())?;
        self.state.flush()
    }

    fn suspend(&self, suspension: Suspension) {
        *self.suspension.lock() = suspension;
    }
}
