//! The start of each pull: whether the peer accepts this device, and whether the two share a vault.

use codec::{Format, Secrets, judge_version};
use datastructure::{DocId, Fields};
use serde_json::Value;

use super::Shared;
use super::guest::Guest;
use super::wire::{self, BulkGet, Fetched, Info, Wanted, raw};
use crate::membership::random;
use crate::{Error, Refusal, RemoteError};

const DIGEST: &str = "passphrase";
const ID_PROOF: &str = "idDerivationProof";
/// A digest holds for this long.
const PERIOD_MS: i64 = 180_000;
/// The platform of the official peer that only stores documents, and knows no passphrase.
const STORE_ONLY: &str = "pseudo-replicator";

/// What a peer says of its vault.
#[derive(Clone)]
pub(crate) struct Greeting {
    pub(super) format: Format,
    pub(super) is_store_only: bool,
    digest: String,
    challenge: String,
    id_proof: String,
    received_ms: i64,
}

impl Greeting {
    /// Refuses secrets that are not the peer's, and tells whether it bears all of them out.
    pub(crate) fn prove(&self, secrets: &Secrets) -> Result<bool, Refusal> {
        let needs_none = !self.format.uses_passphrase() && self.has_passphrase_of(&Secrets::default());
        if !needs_none && !self.has_passphrase_of(secrets) {
            return Err(Refusal::WrongPassphrase);
        }
        match secrets.id_key.as_ref().filter(|_| self.format.has_keyed_ids()) {
            Some(key) if key.peer_proof(&self.challenge) != self.id_proof => Err(Refusal::WrongIds),
            key => Ok(key.is_some() || !self.format.has_keyed_ids()),
        }
    }

    /// The periods on either side count too, since two clocks never agree.
    fn has_passphrase_of(&self, secrets: &Secrets) -> bool {
        [0, -PERIOD_MS, PERIOD_MS]
            .iter()
            .any(|off| secrets.peer_digest(self.received_ms + off) == self.digest)
    }

    pub(super) fn check(&self, own: &Format, secrets: &Secrets) -> Result<(), String> {
        // These two change nothing that peers exchange.
        let mut theirs = Format { dynamic_iterations: own.dynamic_iterations, ..self.format.clone() };
        if !own.obfuscate {
            theirs.independent_ids = own.independent_ids;
        }
        if self.is_store_only {
            theirs = Format { nfc: theirs.nfc, ..own.clone() };
        }
        if let Some(setting) = own.incompatibility(&theirs) {
            return Err(format!("its `{setting}` setting differs from this device's"));
        }
        match self.prove(secrets) {
            _ if self.is_store_only => Ok(()),
            Ok(_) => Ok(()),
            Err(Refusal::WrongIds) => Err("it has another id key".to_owned()),
            Err(_) => Err("it has another end-to-end passphrase, or its clock is minutes off".to_owned()),
        }
    }
}

/// This device's answer to a peer that asks for its settings.
pub(super) fn tweaks(format: &Format, secrets: &Secrets, challenge: &str, now_ms: i64) -> Fields {
    let key = secrets.id_key.as_ref().filter(|_| format.has_keyed_ids());
    let mut tweaks = format.to_tweaks();
    tweaks.insert(DIGEST.to_owned(), secrets.peer_digest(now_ms).into());
    tweaks.insert(ID_PROOF.to_owned(), key.map(|key| key.peer_proof(challenge)).unwrap_or_default().into());
    tweaks
}

impl Shared {
    /// Asks a peer to accept this device, and what its vault is like.
    pub(super) async fn greet(&self, guest: &Guest) -> Result<Greeting, RemoteError> {
        if guest.call::<Option<bool>>(wire::AUTHORISE, guest.me()).await? != Some(true) {
            return Err(RemoteError::NotAcceptedBy {
                name: guest.name.clone(),
                own: self.options.name.clone(),
            });
        }
        let challenge = random::<16>().map_err(|error| guest.lost(&error))?;
        let challenge = format!("{:032x}", u128::from_le_bytes(challenge));
        let version =
            BulkGet { docs: vec![Wanted { id: DocId::new(DocId::VERSION), rev: None }], revs: false };
        let (tweaks, version): (Fields, Fetched) = tokio::try_join!(
            biased;
            guest.call(wire::TWEAKS, vec![raw(&challenge)]),
            guest.call(wire::BULK_GET, vec![raw(&version)]),
        )?;
        for doc in version.into_docs() {
            judge_version(&doc.body.0).map_err(|error| guest.unusable(&error))?;
        }
        let text = |key| tweaks.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
        Ok(Greeting {
            format: Format::from_tweaks(&tweaks).map_err(|error| guest.unusable(&error))?,
            is_store_only: guest.link().platform() == STORE_ONLY,
            digest: text(DIGEST),
            challenge,
            id_proof: text(ID_PROOF),
            received_ms: (self.options.clock)(),
        })
    }

    /// Fails unless documents may pass between the two.
    pub(super) async fn admit(&self, guest: &Guest) -> Result<Info, Error> {
        let (format, secrets) = self.home()?.keys()?;
        let attempt = async || {
            let greeting = self.greet(guest).await?;
            guest.standing.lock().has_passphrase = greeting.has_passphrase_of(&secrets);
            Ok::<_, RemoteError>(greeting.check(&format, &secrets))
        };
        let verdict = match attempt().await {
            // A phone that was asleep may have sent a digest long after it made it.
            Ok(Err(_)) => attempt().await,
            verdict => verdict,
        };
        let verdict = verdict.and_then(|verdict| verdict.map_err(|reason| guest.unusable(&reason)));
        guest.standing.lock().is_admitted = verdict.is_ok();
        verdict?;
        Ok(guest.call(wire::INFO, Vec::new()).await?)
    }
}
