//! The public face of the crate. It builds the parts, gives each what it needs, and calls them in order.

mod reconciler;
mod repairs;
mod requests;
mod run;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use reconciler::Reconciler;
use replicator::Session;
pub use requests::Resolution;

use crate::applying::{Applier, ReplacedFiles};
use crate::conflicts::MoveIndex;
use crate::content::{Reader, Reviver};
use crate::gate::Gate;
use crate::model::*;
use crate::planning::{Observer, Planner, Scanner};
use crate::publishing::{Publisher, Uploader};
use crate::state::{Outcomes, Retries};

/// A vault and a remote, ready to be brought in step. Clones share the round.
#[derive(Clone)]
pub struct Round {
    /// This device's vault, ledger and settings.
    device: Reconciler,
    session: Session,
    options: Arc<RoundOptions>,
    /// Counts on across the runs of a round, so that no revision id is made twice.
    pass: Arc<AtomicUsize>,
    retries: Arc<Retries>,
    outcomes: Arc<Outcomes>,
    reader: Arc<Reader>,
    reviver: Arc<Reviver>,
    moves: Arc<MoveIndex>,
    gate: Arc<Gate>,
    publisher: Arc<Publisher>,
}

impl Reconciler {
    /// Prepares a round.
    pub fn round(&self, session: Session, options: RoundOptions) -> Round {
        Round::new(self.clone(), session, Arc::new(options), true)
    }
}

impl Round {
    /// The same round, but one that reads all content from the server, to check it.
    pub fn server_only(&self) -> Self {
        Self::new(self.device.clone(), self.session.server_only(), self.options.clone(), false)
    }

    /// Its connection.
    pub fn session(&self) -> &Session {
        &self.session
    }

    fn new(device: Reconciler, session: Session, options: Arc<RoundOptions>, uses_bases: bool) -> Self {
        let (vault, ledger) = (|| device.vault.clone(), || device.ledger.clone());
        let (replica, folders) = (|| session.replica.clone(), device.folders.clone());
        let (pass, retries): (_, Arc<Retries>) = Default::default();
        let outcomes = Arc::new(Outcomes::new(vault(), ledger(), folders, retries.clone(), options.dry_run));
        let bases = uses_bases.then(ledger);
        let reader = Arc::new(Reader::new(session.clone(), vault(), bases, device.settings));
        let reviver = Arc::new(Reviver::new(session.clone(), vault(), ledger()));
        let moves = Arc::new(MoveIndex::new(replica()));
        let gate = Gate::new(replica(), vault(), ledger(), reader.clone(), outcomes.clone(), options.clone());
        let gate = Arc::new(gate);
        let publisher =
            Publisher::new(session.clone(), ledger(), reader.clone(), reviver.clone(), gate.clone()).into();
        Self { device, session, options, pass, retries, outcomes, reader, reviver, moves, gate, publisher }
    }

    fn scanner(&self) -> Scanner<'_> {
        self.device.scanner(&self.session.codec, &*self.session.replica)
    }

    fn planner(&self) -> Planner<'_> {
        let Self { session, options, outcomes, retries, reader, moves, gate, .. } = self;
        let Reconciler { vault, ledger, settings, .. } = self.device.clone();
        let (replica, codec) = (session.replica.clone(), session.codec.clone());
        let observer = Observer { vault, ledger, replica, codec, settings, options: options.clone() };
        let new_files = &self.device.new_files;
        Planner { session, observer, reader, retries, moves, new_files, outcomes, gate }
    }

    fn uploader(&self) -> Uploader<'_> {
        let Self { session, options, outcomes, publisher, .. } = self;
        let (Reconciler { vault, ledger, new_files, .. }, nonce) = (&self.device, self.nonce());
        let is_first = session.began_without_chunks() && self.pass.load(Ordering::Relaxed) == 0;
        Uploader { session, vault, ledger, options, publisher, outcomes, new_files, nonce, is_first }
    }

    fn applier(&self) -> Applier {
        let (Reconciler { vault, ledger, .. }, replica) = (self.device.clone(), self.session.replica.clone());
        Applier { vault, ledger, replica, outcomes: self.outcomes.clone(), nonce: self.nonce() }
    }

    fn replaced_files(&self) -> ReplacedFiles {
        let Reconciler { vault, ledger, settings, .. } = self.device.clone();
        let (outcomes, publisher) = (self.outcomes.clone(), self.publisher.clone());
        ReplacedFiles { vault, ledger, replica: self.session.replica.clone(), outcomes, publisher, settings }
    }

    /// A text that no other device, round or pass has.
    fn nonce(&self) -> String {
        format!("{} {}", self.options.random, self.pass.load(Ordering::Relaxed))
    }
}
