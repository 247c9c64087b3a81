//! What peers say to each other through a relay.

use serde::{Deserialize, Serialize};

use crate::nostr::Note;
use crate::random;
use crate::trystero::{Part, Signalling};

/// With only `peer_id`, it is an announcement to the room, or a prompt to one peer to make an offer.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Signal {
    pub peer_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offer_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    candidate: Option<String>,
    /// Keeps a relay from taking a repeated announcement for a duplicate.
    #[serde(skip_serializing_if = "Option::is_none")]
    nonce: Option<String>,
}

impl Signal {
    pub fn parse(content: &str) -> Option<Self> {
        let signal: Self = serde_json::from_str(content).ok()?;
        let is_id =
            signal.peer_id.len() == 20 && signal.peer_id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        (is_id && signal.offer_id.as_ref().is_none_or(|id| id.len() <= 64)).then_some(signal)
    }

    /// The sealed text, if there is any.
    pub fn part(&self) -> Option<(Part, &str)> {
        [(Part::Offer, &self.offer), (Part::Answer, &self.answer), (Part::Candidate, &self.candidate)]
            .into_iter()
            .find_map(|(part, sealed)| Some((part, sealed.as_deref()?)))
    }

    /// A prompt to `peer`, or else an announcement.
    pub fn hello(signalling: &dyn Signalling, peer: Option<&str>) -> Note {
        Self { nonce: Some(random::id(8)), ..Self::default() }.addressed(signalling, peer)
    }

    pub fn sealed(signalling: &dyn Signalling, peer: &str, offer_id: &str, part: Part, text: &str) -> Note {
        let mut signal = Self { offer_id: Some(offer_id.to_owned()), ..Self::default() };
        *match part {
            Part::Offer => &mut signal.offer,
            Part::Answer => &mut signal.answer,
            Part::Candidate => &mut signal.candidate,
        } = Some(signalling.seal(part, offer_id, text));
        signal.addressed(signalling, Some(peer))
    }

    fn addressed(self, signalling: &dyn Signalling, peer: Option<&str>) -> Note {
        let signal = Self { peer_id: signalling.own_id().to_owned(), ..self };
        Note { topic: signalling.topic(peer), content: serde_json::json!(signal).to_string() }
    }
}
