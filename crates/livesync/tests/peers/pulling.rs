use super::*;

#[tokio::test]
async fn a_revision_that_does_not_come_never_passes_the_checkpoint() {
    let mut official = Official { keeps_back: Some("b.md"), ..Official::default() };
    ["a.md", "b.md", "c.md"].into_iter().for_each(|name| official.add_file(name));
    let (peer, official) = official.peer();
    let device = Device::founder(&peer).await;
    let error = device.sync().await.unwrap_err().describe();
    assert!(error.contains("it lists a revision of b.md, but does not send it"), "{error}");

    official.lock().keeps_back = None;
    peer.take_calls("");
    assert_eq!(device.sync().await.unwrap().peers, Some(vec!["alpha".to_owned()]));
    assert_eq!(peer.take_calls("db.changes")[0]["since"], 2);
    device.assert_has_only(&["a.md", "b.md", "c.md"]);
}

#[tokio::test]
async fn a_peer_whose_store_was_replaced_or_restored_is_read_from_the_start() {
    let (peer, official) = Official::default().peer();
    official.lock().add_file("a.md");
    let device = Device::founder(&peer).await;
    device.sync().await.unwrap();
    let copy = official.lock().clone();
    official.lock().add_file("b.md");
    device.sync().await.unwrap();

    // Each of these takes sequence numbers that the device has passed.
    *official.lock() = copy;
    official.lock().add_file("restored.md");
    device.sync().await.unwrap();
    *official.lock() = Official::default();
    official.lock().add_file("replaced.md");
    device.sync().await.unwrap();
    device.assert_has_only(&["a.md", "b.md", "replaced.md", "restored.md"]);
}

#[tokio::test]
async fn nothing_passes_to_or_from_a_peer_with_another_vault() {
    let secrets = |passphrase: &str| Secrets { passphrase: Some(passphrase.into()), id_key: None };
    for (tweaks, version, reason) in [
        (json!({ "passphrase": secrets("other").peer_digest(NOW_MS) }), 12, "another end-to-end passphrase"),
        (json!({ "passphrase": Secrets::default().peer_digest(NOW_MS + 600_000) }), 12, "its clock"),
        (json!({ "encrypt": true }), 12, "`encrypt` setting differs"),
        (json!({ "usePathObfuscation": true }), 12, "`usePathObfuscation` setting differs"),
        (json!({ "pathNormalizationVersion": 1 }), 12, "`pathNormalizationVersion` setting differs"),
        (json!({}), 14, "has version 14"),
    ] {
        let mut official = Official { tweaks: tweaks.as_object().unwrap().clone(), ..Official::default() };
        official.add_file("a.md");
        official.docs.push(json!({ "_id": "obsydian_livesync_version", "_rev": "1-a", "type": "versioninfo", "version": version }));
        let (peer, _) = official.peer();
        let device = Device::founder(&peer).await;
        let error = device.sync().await.unwrap_err();
        assert!(error.kind() == ErrorKind::PeerUnusable && error.describe().contains(reason), "{error}");
        let calls = peer.calls.lock().clone();
        assert!(
            calls.iter().all(|(method, _)| method != "db.changes" && method != "legacy/reqSync"),
            "{reason}"
        );
        device.assert_has_only(&[]);
    }
}

#[tokio::test]
async fn a_peer_proves_its_id_key_on_a_challenge() {
    let secrets = |key: &str| Secrets {
        passphrase: Some("vault secret".into()),
        id_key: Some(codec::IdKey::from_hex(&key.repeat(64)).unwrap()),
    };
    let format = Format { encrypt: true, obfuscate: true, independent_ids: true, ..Format::default() };
    for (key, is_accepted) in [("a", true), ("b", false)] {
        let (official, theirs, tweaks) = (Mutex::new(Official::default()), secrets(key), format.to_tweaks());
        let peer = Scripted::new("alpha", move |method, args| {
            if method != "legacy/getTweakSettings" {
                return official.lock().answer(method, args);
            }
            let mut tweaks = json!(tweaks);
            // Three minutes apart, as when the period ends between the two.
            tweaks["passphrase"] = theirs.peer_digest(NOW_MS - 180_000).into();
            tweaks["idDerivationProof"] =
                theirs.id_key.as_ref().unwrap().peer_proof(args[0].as_str().unwrap()).into();
            Ok(tweaks)
        });
        let device = Device::new(&peer, secrets("a"));
        device.client.initialise(&format, &quiet()).await.unwrap();
        let refusal = device.sync().await.err().map(|error| error.describe());
        let expected = "cannot sync with the peer `alpha`: it has another id key";
        assert_eq!(refusal.as_deref(), (!is_accepted).then_some(expected));
    }
}
