//! The settings of a peer-to-peer remote.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use datastructure::Fields;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::address::decode;
use super::{RemoteSettings, SettingsError, non_empty};
use crate::format::{fields, setting};

pub(super) const REMOTE_TYPE: &str = "ONLY_P2P";
const APP_ID: &str = "self-hosted-livesync";
const TURN_ONLY: &str = "relay";
/// Each option of a connection string, with its flat key.
const OPTIONS: [(&str, &str); 7] = [
    ("relays", "P2P_relays"),
    ("appId", "P2P_AppID"),
    ("turnServers", "P2P_turnServers"),
    ("turnUser", "P2P_turnUsername"),
    ("turnPass", "P2P_turnCredential"),
    ("maxWirePayloadBytes", "P2P_maxWirePayloadBytes"),
    ("connectionPath", "P2P_connectionPath"),
];

/// How peers meet. [`RemoteSettings`] then has no `url`, the room's id as its `database`, and the room's passphrase as
/// its `password`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct RoomSettings {
    /// The names of the peers that this device syncs with. No other device's settings can add to it.
    pub accept_peers: Vec<String>,
    /// The signalling relays.
    pub relays: Vec<String>,
    /// STUN servers. Official settings have none.
    pub stun_servers: Vec<String>,
    /// TURN servers.
    pub turn_servers: Vec<String>,
    /// The account on those.
    pub turn_user: String,
    /// Whether every connection goes through one of them.
    pub turn_only: bool,
    /// Whether the `.local` names behind which browsers hide their addresses are looked up by multicast.
    pub multicast: bool,
    /// Keeps rooms of the same id apart.
    pub app_id: String,
    /// The size of the pieces that a long message is sent in.
    pub max_wire_payload: u32,
}

impl RoomSettings {
    /// The values that [`Self::max_wire_payload`] can have.
    pub const WIRE_PAYLOAD: RangeInclusive<u32> = 800..=15_360;
}

impl Default for RoomSettings {
    fn default() -> Self {
        Self {
            accept_peers: Vec::new(),
            relays: Vec::new(),
            stun_servers: Vec::new(),
            turn_servers: Vec::new(),
            turn_user: String::new(),
            turn_only: false,
            multicast: false,
            app_id: APP_ID.to_owned(),
            max_wire_payload: *Self::WIRE_PAYLOAD.end(),
        }
    }
}

impl RemoteSettings {
    /// Reads what follows `sls+p2p://`.
    pub(super) fn from_room_string(text: &str) -> Result<Self, SettingsError> {
        let (authority, query) = text.split_once('?').unwrap_or((text, ""));
        // Without the last slash, which some programs add to any address.
        let authority = authority.trim_end_matches('/');
        let (secret, room) = authority.rsplit_once('@').unwrap_or(("", authority));
        // What is left of the passphrase would be taken for the room, which is shown.
        if secret.is_empty() && room.starts_with(':') {
            return Err(SettingsError::InvalidUrl(
                "it has no @ before the room; inside a passphrase, write ? as %3F",
            ));
        }
        let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let mut object = fields([
            ("P2P_roomID", json!(decode(room))),
            (
                "P2P_passphrase",
                json!(decode(secret.split_once(':').map_or("", |(_user, passphrase)| passphrase))),
            ),
        ]);
        object.extend(
            OPTIONS.iter().filter_map(|(option, key)| Some((key.to_string(), json!(query.get(*option)?)))),
        );
        Self::from_room_keys(&object)
    }

    pub(super) fn from_room_keys(object: &Fields) -> Result<Self, SettingsError> {
        let text = |key| setting::<String>(object, key);
        let list = |key| {
            let items =
                |text: String| text.split(',').filter_map(|item| non_empty(item.trim().to_owned())).collect();
            text(key).map::<Vec<String>, _>(items)
        };
        let payload = match object.get("P2P_maxWirePayloadBytes") {
            Some(Value::String(digits)) => digits.trim().parse().ok(),
            other => other.and_then(Value::as_u64).and_then(|bytes| bytes.try_into().ok()),
        };
        let (usual, turn_servers) = (RoomSettings::default(), list("P2P_turnServers")?);
        let room = RoomSettings {
            relays: list("P2P_relays")?,
            turn_only: text("P2P_connectionPath")? == TURN_ONLY && !turn_servers.is_empty(),
            turn_servers,
            turn_user: text("P2P_turnUsername")?,
            app_id: non_empty(text("P2P_AppID")?).unwrap_or_else(|| APP_ID.to_owned()),
            max_wire_payload: payload
                .filter(|bytes| RoomSettings::WIRE_PAYLOAD.contains(bytes))
                .unwrap_or(usual.max_wire_payload),
            ..usual
        };
        Ok(Self {
            database: non_empty(text("P2P_roomID")?).ok_or(SettingsError::MissingRoom)?,
            room: Some(room),
            password: non_empty(text("P2P_passphrase")?),
            turn_password: non_empty(text("P2P_turnCredential")?),
            ..Self::default()
        })
    }

    pub(super) fn room_keys(&self, room: &RoomSettings) -> Fields {
        let exposed =
            |secret: &Option<SecretString>| json!(secret.as_ref().map_or("", ExposeSecret::expose_secret));
        fields([
            ("remoteType", json!(REMOTE_TYPE)),
            ("P2P_Enabled", json!(true)),
            ("P2P_AutoStart", json!(true)),
            ("P2P_AutoBroadcast", json!(true)),
            ("P2P_roomID", json!(self.database)),
            ("P2P_passphrase", exposed(&self.password)),
            ("P2P_relays", json!(room.relays.join(","))),
            ("P2P_AppID", json!(room.app_id)),
            ("P2P_turnServers", json!(room.turn_servers.join(","))),
            ("P2P_turnUsername", json!(room.turn_user)),
            ("P2P_turnCredential", exposed(&self.turn_password)),
            ("P2P_maxWirePayloadBytes", json!(room.max_wire_payload)),
            ("P2P_connectionPath", json!(if room.turn_only { TURN_ONLY } else { "automatic" })),
        ])
    }
}
