use serde_json::Value;

use super::*;
use crate::signal::Signal;
use crate::trystero::Decoded;

pub(crate) fn options(case: &Value) -> RoomOptions {
    let text = |name: &str| case[name].as_str().unwrap().to_owned();
    RoomOptions {
        app_id: text("app_id"),
        room: text("room_id"),
        passphrase: text("passphrase").into(),
        relays: Vec::new(),
        tls: None,
        ice_servers: Vec::new(),
        turn_only: false,
        multicast: false,
        max_wire_payload: 15_360,
        name: String::new(),
        platform: String::new(),
    }
}

/// The room of the captures.
pub(crate) fn room() -> Arc<Room> {
    Arc::new(Room::new(&options(&crate::vectors()["rooms"][0]), new_id()))
}

pub(crate) fn bytes(frame: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(frame["base64"].as_str().unwrap()).unwrap()
}

#[test]
fn derived_values_are_the_official_ones() {
    for case in crate::vectors()["rooms"].as_array().unwrap() {
        let text = |name: &str| case[name].as_str().unwrap();
        let topic =
            |name, kind: &str| Topic { name: text(name).into(), kind: case[kind].as_u64().unwrap() as u32 };
        let room = Room::new(&options(case), new_id());
        assert_eq!(codec::room_password(&text("passphrase").into()).expose_secret(), text("password"));
        assert_eq!(hex::encode(room.key()), text("key_hex"));
        assert_eq!(room.topic(None), topic("root_topic", "root_kind"));
        assert_eq!(room.topic(Some(text("peer_id"))), topic("peer_topic", "peer_kind"));
        assert_eq!(room.token, text("token"));
        assert_eq!(room.proof(text("challenge")), text("proof"));
        for sealed in [text("sealed"), &room.seal(Part::Offer, "", text("sealed_plain"))] {
            assert_eq!(room.open(Part::Offer, "", "", sealed).unwrap(), text("sealed_plain"));
        }
    }
}

#[test]
fn official_signals_are_read() {
    let (vectors, room) = (crate::vectors(), room());
    let mut read = Vec::new();
    for line in vectors["relay"].as_array().unwrap().iter().filter(|line| line["what"].is_string()) {
        let event: Value = serde_json::from_str(line["text"].as_str().unwrap()).unwrap();
        let signal = Signal::parse(event[1]["content"].as_str().unwrap()).unwrap();
        assert_eq!(room.role(&signal.peer_id), Some(Role::Answerer));
        let text = signal.part().map(|(part, sealed)| room.open(part, "", "", sealed).unwrap());
        assert_eq!(text.as_deref(), line["plain"].as_str());
        read.extend(signal.part().map(|(part, _)| part));
    }
    assert_eq!(read, [Part::Offer, Part::Candidate, Part::Candidate, Part::Answer]);
    assert_eq!(room.role(&new_id()), None, "our own peers meet under 0.27");
}

#[test]
fn long_actions_are_joined() {
    for capture in ["long_action_0_25", "long_action_0_26"] {
        let (mut framing, _) = room().meet(Meeting::default());
        let (mut decoded, mut replies) = (Vec::new(), Vec::new());
        for frame in crate::vectors()[capture].as_array().unwrap() {
            match frame["from"].as_str().unwrap() {
                "alpha" => decoded.push(framing.decode(&bytes(frame)).unwrap()),
                _ => replies.push(Decoded::Reply(bytes(frame))),
            }
        }
        let Some(Decoded::Action(action)) = decoded.pop() else { panic!("{capture} gave no action") };
        replies.push(Decoded::Nothing);
        assert_eq!(decoded, replies);
        assert_eq!(action.name, "rpc2");
        assert!(action.body.len() > 16_384 && serde_json::from_slice::<Value>(&action.body).is_ok());
    }
}

#[test]
fn an_endless_action_ends_the_link() {
    let (mut framing, _) = room().meet(Meeting::default());
    let unfinished = bytes(&crate::vectors()["long_action_0_25"][0]);
    assert_eq!((0..100).position(|_| framing.decode(&unfinished).is_err()), Some(64));
}

#[test]
fn a_huge_proposal_is_refused() {
    let (mut framing, _) = room().meet(Meeting::default());
    let capture = &crate::vectors()["long_action_0_26"];
    let (mut proposal, mut refusal) = (bytes(&capture[0]), bytes(&capture[1]));
    proposal.splice(proposal.len() - 8.., 2e6_f64.to_be_bytes());
    refusal[68] = 4;
    assert_eq!(framing.decode(&proposal), Ok(Decoded::Reply(refusal)));
    assert!(framing.decode(&bytes(&capture[2])).is_err());
}

#[test]
fn damaged_frames_cause_no_panic() {
    let (vectors, room, mut random) = (crate::vectors(), room(), fastrand::Rng::with_seed(1));
    for capture in ["frames_0_25", "frames_0_26", "long_action_0_25", "long_action_0_26"] {
        let frames: Vec<_> = vectors[capture].as_array().unwrap().iter().map(bytes).collect();
        let mut refused = 0;
        for _ in 0..300 {
            let (mut framing, _) = room.clone().meet(Meeting::default());
            for mut frame in frames.iter().cloned() {
                let index = random.usize(..frame.len().min(120));
                match random.u8(..3) {
                    0 => frame.truncate(index),
                    1 => frame[index] = random.u8(..),
                    _ => {}
                }
                refused += usize::from(framing.decode(&frame).is_err());
            }
        }
        assert!(refused > 0);
    }
}
