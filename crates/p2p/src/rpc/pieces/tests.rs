use super::*;

fn piece(stream: usize, index: usize, total: usize, payload: &str) -> Vec<u8> {
    let piece = json!({ "wire": "chunk", "streamId": stream.to_string(), "index": index, "total": total, "payload": payload });
    piece.to_string().into_bytes()
}

#[test]
fn split_surrogates_are_mended_in_any_order_and_despite_duplicates() {
    let case = &crate::vectors()["split_surrogates"];
    let mut bodies: Vec<_> =
        case["bodies"].as_array().unwrap().iter().map(|it| it["body"].as_str().unwrap()).collect();
    let receipt = bodies.pop().unwrap();
    for seed in 0..20 {
        let mut gatherer = Gatherer::default();
        let (last, others) = bodies.split_last().unwrap();
        for body in others.iter().chain(&others[..3]) {
            assert!(gatherer.add(body.as_bytes(), true).unwrap().is_none());
        }
        let whole = gatherer.add(last.as_bytes(), true).unwrap().unwrap();
        assert_eq!(String::from_utf8(whole.text).unwrap(), case["envelope_text"]);
        assert_eq!(whole.receipt.unwrap(), receipt);
        fastrand::Rng::with_seed(seed).shuffle(&mut bodies);
    }
}

#[test]
fn what_is_cut_fits_a_frame_and_is_joined_again() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..100 {
        let alphabet = &['"', '\u{1}', '😀', '\\', 'é', '語', '\n', 'a'][..random.usize(1..=8)];
        let text: String = (0..random.usize(..20_000)).map(|_| random.choice(alphabet).unwrap()).collect();
        let (limit, mut gatherer) = (random.choice([800, 15_360]).unwrap(), Gatherer::default());
        let wholes = cut(&text, limit).filter_map(|body| {
            assert!(body.len() <= limit + 120);
            gatherer.add(body.as_bytes(), true).unwrap()
        });
        assert_eq!(Vec::from_iter(wholes.map(|whole| whole.text)), [text.as_bytes()]);
    }
}

#[test]
fn what_is_held_is_bounded() {
    let (mut gatherer, megabyte) = (Gatherer::default(), "x".repeat(1 << 20));
    assert_eq!(
        (0..40).position(|index| gatherer.add(&piece(0, index, 99, &megabyte), true).is_err()),
        Some(32)
    );
    assert_eq!(
        (0..60).position(|stream| gatherer.add(&piece(stream, 0, 2, &megabyte), true).is_err()),
        Some(47)
    );

    let mut gatherer = Gatherer::default();
    for stream in 0..200 {
        assert!(gatherer.add(&piece(stream, 0, usize::MAX, ""), true).unwrap().is_none());
    }
    assert_eq!(gatherer.streams.len(), MAX_STREAMS);
}

#[test]
fn nothing_is_held_for_a_stranger() {
    let mut gatherer = Gatherer::default();
    assert!(gatherer.add(&piece(0, 0, 2, "x"), false).unwrap().is_none());
    assert!(gatherer.streams.is_empty());
}
