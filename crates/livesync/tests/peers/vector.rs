//! A captured sync between two official peers, with our client in the place of each.

use super::*;

fn vectors() -> Value {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/golden/vectors/peer-to-peer.json");
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn reply(response: &Value) -> Reply {
    match response["error"]["message"].as_str() {
        Some(message) => Err(message.to_owned()),
        None => Ok(response["data"].clone()),
    }
}

/// What beta asked of alpha, and what alpha answered.
fn exchanges() -> Vec<(String, Value, Reply)> {
    let messages = vectors()["sync"].as_array().unwrap().clone();
    let requests =
        messages.iter().filter(|message| message["from"] == "beta").map(|message| &message["envelope"]);
    let exchange = |request: &Value| {
        let mut envelopes = messages.iter().map(|message| &message["envelope"]);
        let response =
            envelopes.find(|it| it["kind"] == "response" && it["requestId"] == request["requestId"])?;
        Some((request["method"].as_str()?.to_owned(), request["args"].clone(), reply(response)))
    };
    requests.filter_map(exchange).collect()
}

/// It answers only what was asked in the capture, apart from ids that are each side's own choice.
fn alpha() -> Arc<Scripted> {
    let (exchanges, version) = (exchanges(), vectors()["other_calls"][4].clone());
    Scripted::new("alpha", move |method, args| {
        let is_match = |asked: &Value| match method {
            "db.changes" => ["since", "style"].iter().all(|key| asked[0][key] == args[0][key]),
            "db.bulkGet" | "legacy/!reqAuth" | "legacy/reqSync" => *asked == json!(args),
            _ => true,
        };
        match exchanges.iter().find(|(known, asked, _)| known == method && is_match(asked)) {
            Some((.., reply)) => reply.clone(),
            None if args[0]["docs"] == version["args"][0]["docs"] => reply(&version["response"]),
            None => panic!("no official peer called {method} with {args:?}"),
        }
    })
}

/// Whether `ours` has all that `official` has.
fn covers(ours: &Value, official: &Value) -> bool {
    match (ours, official) {
        (Value::Object(ours), Value::Object(official)) => {
            official.iter().all(|(key, value)| match key.as_str() {
                // A first revision needs no list of ancestors, and the numbers of a feed are its own.
                "_revisions" | "seq" | "last_seq" => key == "_revisions" || ours[key].is_u64(),
                _ => ours.get(key).is_some_and(|own| covers(own, value)),
            })
        }
        (Value::Array(ours), Value::Array(official)) => {
            ours.len() == official.len() && ours.iter().zip(official).all(|(own, value)| covers(own, value))
        }
        _ => ours == official,
    }
}

#[tokio::test]
async fn the_official_sync_is_played_from_both_sides() {
    let device = Device::new(&alpha(), Secrets::default());
    let report = device.client.call(FetchRequest::default(), &quiet()).await.unwrap();
    assert_eq!(report.peers, Some(vec!["alpha".to_owned()]));
    assert_eq!(device.files(), [("Alpha.md".to_owned(), "Hello from alpha\n".to_owned())].into());

    // The device now holds what alpha held, and gets beta's requests.
    let (mut end, mut asked) = (json!(""), 0);
    for (method, mut args, official) in
        exchanges().into_iter().take_while(|(method, ..)| method != "legacy/reqSync")
    {
        if method == "db.changes" {
            args[0]["since"] = end.clone();
        }
        let ours = device.ask("gamma", &method, args).await.unwrap();
        match (&ours, &official) {
            (Ok(ours), _) if method == "db.info" => {
                assert!(ours["db_name"].is_string() && ours["update_seq"].is_u64())
            }
            (Ok(ours), Ok(official)) => assert!(covers(ours, official), "{method}: {ours} for {official}"),
            _ => assert_eq!(ours, official, "{method}"),
        }
        if method == "db.changes" {
            end = ours.unwrap()["last_seq"].clone();
        }
        asked += 1;
    }
    assert_eq!(asked, 11);
}

#[tokio::test]
async fn an_encrypted_vault_travels_in_clear_under_its_secret_ids() {
    let fetched = vectors()["encrypted_vault"]["bulk_get"].clone();
    let secrets = Secrets { passphrase: Some("vault secret".into()), id_key: None };
    let tweaks =
        json!({ "encrypt": true, "usePathObfuscation": true, "passphrase": secrets.peer_digest(NOW_MS) });
    let docs = fetched["results"].as_array().unwrap().iter().map(|result| result["docs"][0]["ok"].clone());
    let official =
        Official { docs: docs.collect(), tweaks: tweaks.as_object().unwrap().clone(), ..Official::default() };
    let wanted: Vec<_> =
        official.docs.iter().map(|doc| json!({ "id": doc["_id"], "rev": doc["_rev"] })).collect();

    let device = Device::new(&official.peer().0, secrets);
    device.client.call(FetchRequest::default(), &quiet()).await.unwrap();
    assert_eq!(device.files(), [("Alpha.md".to_owned(), "Hello from alpha\n".to_owned())].into());
    let ours =
        device.ask("gamma", "db.bulkGet", json!([{ "docs": wanted, "revs": true }])).await.unwrap().unwrap();
    assert!(covers(&ours, &fetched), "{ours}");
}

#[test]
fn digests_and_connection_strings_are_the_official_ones() {
    let vectors = vectors();
    let [digests, strings] =
        ["passphrase_digests", "connection_strings"].map(|name| vectors[name].as_array().unwrap());
    assert!(!digests.is_empty() && !strings.is_empty());
    for case in digests {
        let secrets = Secrets { passphrase: case["passphrase"].as_str().map(Into::into), id_key: None };
        assert_eq!(secrets.peer_digest(case["unix_ms"].as_i64().unwrap()), case["digest"]);
    }
    for case in strings {
        use secrecy::ExposeSecret;
        let read = RemoteSettings::from_connection_string(case["uri"].as_str().unwrap()).unwrap();
        let uri = read.to_setup_uri(&"secret".into(), Expiry::Persistent).unwrap();
        for settings in [RemoteSettings::from_setup_uri(&uri, Some(&"secret".into()), 0).unwrap(), read] {
            let room = settings.room.unwrap();
            let ours = json!({
                "P2P_roomID": settings.database,
                "P2P_passphrase": settings.password.unwrap_or_default().expose_secret(),
                "P2P_relays": room.relays.join(", "),
                "P2P_AppID": room.app_id,
                "P2P_turnServers": room.turn_servers.join(","),
                "P2P_turnUsername": room.turn_user,
                "P2P_turnCredential": settings.turn_password.unwrap_or_default().expose_secret(),
                "P2P_maxWirePayloadBytes": room.max_wire_payload,
                "P2P_connectionPath": if room.turn_only { "relay" } else { "automatic" },
            });
            assert!(covers(&case["parsed"], &ours), "{ours}");
        }
    }
}
