use std::io::Read;

use codec::{AssembleError, Assembled, Assembler, Codec, SplitError, content_kind};
use datastructure::Metadata;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{codec, each, seeded, sha256, text, vectors};

fn assembler(path: &str, size: usize) -> Assembler {
    Assembler::new(&Metadata {
        path: path.into(),
        kind: content_kind(path),
        size: size as u64,
        ..Metadata::default()
    })
}

/// The pieces' lengths in content bytes, once they have been seen to add up to the content.
fn lengths(codec: &Codec, path: &str, content: &[u8]) -> Vec<usize> {
    let (mut assembler, mut assembled) = (assembler(path, content.len()), Vec::new());
    let pieces = codec.split(path, content.len() as u64, content).map(|piece| {
        let before = assembled.len();
        assembler.push(&piece.unwrap().chunk.data, &mut assembled).unwrap();
        assembled.len() - before
    });
    let lengths = pieces.collect();
    assert!(assembled == content && assembler.finish() == Ok(Assembled::Complete));
    lengths
}

#[test]
fn cuts_are_those_of_generation_13() {
    let group = &vectors("generation-13")["splitter"];
    let words: Vec<_> = each(&group["words"]).iter().map(text).collect();
    for case in each(&group["cases"]) {
        let stream = (0..)
            .flat_map(|block| {
                let label = format!("{}:{block}", text(&case["label"]));
                ring::digest::digest(&ring::digest::SHA256, label.as_bytes()).as_ref().to_vec()
            })
            .take(case["count"].as_u64().unwrap() as usize);
        let (path, content) = match text(&case["kind"]) {
            "text" => {
                ("a.md", stream.map(|byte| words[usize::from(byte % 16)]).collect::<String>().into_bytes())
            }
            "binary" => ("a.bin", stream.collect()),
            _ => ("a.bin", stream.map(|_| 0).collect()),
        };
        assert_eq!(sha256(&content), case["sha256"]);
        assert_eq!(json!(lengths(&codec(case), path, &content)), case["lengths"], "{}", case["label"]);
    }
}

fn old_input(input: &Value, alphabets: &Value) -> Vec<u8> {
    let size = input["size"].as_u64().unwrap() as usize;
    let mut state = input["seed"].as_u64().unwrap_or(0) as u32;
    let mut next = || {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        state as usize
    };
    if let Some(alphabet) = input["alphabet"].as_str() {
        let tokens = each(&alphabets[alphabet]);
        let mut bytes = input["prefix"].as_str().unwrap_or_default().as_bytes().to_vec();
        while let Some(token) =
            Some(text(&tokens[next() % tokens.len()])).filter(|token| bytes.len() + token.len() <= size)
        {
            bytes.extend(token.as_bytes());
        }
        bytes.resize(size, b'.');
        bytes
    } else if let Some(unit) = input["repeat"].as_str() {
        unit.repeat(size / unit.len()).into_bytes()
    } else if let Some(encoded) = input["base64"].as_str() {
        base64_simd::STANDARD.decode_to_vec(encoded).unwrap()
    } else {
        input["text"].as_str().map_or_else(|| (0..size).map(|_| (next() >> 24) as u8).collect(), Into::into)
    }
}

/// The two variants of v3 part ways after the first cut, and have other thresholds for anything but small text.
#[test]
fn the_first_cut_in_small_text_is_that_of_version_12() {
    let vectors = vectors("splitter");
    let mut compared = 0;
    for case in each(&vectors["cases"]).iter().filter(|case| case["splitter"] == "v3-rabin-karp") {
        let input = each(&vectors["inputs"]).iter().find(|input| input["name"] == case["input"]).unwrap();
        if json!(content_kind(text(&case["path"]))) != "plain" || input["size"].as_u64() >= Some(4 << 20) {
            continue;
        }
        let content = old_input(input, &vectors["alphabets"]);
        assert_eq!(sha256(&content), input["sha256"]);
        let official = case.get("lengths").unwrap_or(&case["first_lengths"]);
        assert_eq!(
            json!(lengths(&codec(case), text(&case["path"]), &content).first()),
            official[0],
            "{}",
            case["input"]
        );
        compared += 1;
    }
    assert!(compared > 10);
}

#[test]
fn text_that_is_not_utf8_is_refused() {
    let codec = codec(&json!({}));
    let vectors = vectors("splitter");
    let inputs =
        each(&vectors["invalid_utf8"]).iter().map(|case| hex::decode(text(&case["input_hex"])).unwrap());
    for content in inputs.chain([vec![0x80; 200_000]]) {
        let pieces: Vec<_> = codec.split("a.md", content.len() as u64, &content[..]).collect();
        assert!(matches!(pieces[..], [Err(SplitError::NotUtf8)]));
    }
}

#[test]
fn a_file_that_grew_or_shrank_is_refused() {
    let codec = codec(&json!({}));
    for (announced, actual) in [(0, 1), (1, 0), (409_600, 409_601), (500_000, 499_999)] {
        let last = codec.split("a.bin", announced, std::io::repeat(0).take(actual)).last();
        assert!(matches!(last, Some(Err(SplitError::Io(_)))), "{announced} and {actual}");
    }
}

#[test]
fn only_a_few_pieces_are_read_ahead() {
    let mut file = std::io::repeat(0).take(1 << 40);
    codec(&json!({})).split("a.bin", 1 << 40, &mut file).next().unwrap().unwrap();
    assert!((1 << 40) - file.limit() < 1 << 20);
}

#[test]
fn binary_pieces_are_decoded_one_by_one() {
    for case in each(&vectors("binary-pieces")["cases"]) {
        let (mut assembler, mut bytes) = (assembler("a.bin", 0), Vec::new());
        for piece in case["pieces"].as_array().unwrap() {
            assembler.push(text(piece), &mut bytes).unwrap();
        }
        assert_eq!(hex::encode(bytes), case["hex"]);
    }
}

#[test]
fn the_size_is_checked() {
    let wrong = |expected| Err(AssembleError::WrongSize { expected });
    for (path, size, piece, expected) in [
        ("a.md", 0, "abc", Ok(Assembled::Complete)),
        ("a.md", 2, "abc", wrong(2)),
        ("a.md", 4, "abc", wrong(4)),
        ("a.md", 6, "abc", Ok(Assembled::LacksBom)),
        ("a.md", 6, "\u{FEFF}", wrong(6)),
        ("a.md", 12, "Café ✅ done\n", Ok(Assembled::Complete)),
        ("a.md", 11, "Café ✅ done\n", wrong(11)),
        ("a.md", 13, "Café ✅ done\n", wrong(13)),
        ("a.md", 2, "a😀", Ok(Assembled::Complete)),
        ("a.md", 3, "a😀", Ok(Assembled::Complete)),
        ("a.bin", 1, "w6k=", wrong(1)),
        ("a.bin", 6, "YWJj", wrong(6)),
        ("a.bin", 3, "????", Err(AssembleError::InvalidPiece)),
    ] {
        let mut assembler = assembler(path, size);
        assert_eq!(assembler.push(piece, &mut Vec::new()).and_then(|()| assembler.finish()), expected);
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_text_survives(unit in "(?s).{0,200}", times in 1..400_usize, custom in -2.0..100.0, minimum in 0..2000) {
        let codec = codec(&json!({"customChunkSize": custom, "minimumChunkSize": minimum}));
        for path in ["a.md", "a.bin"] {
            prop_assert!(!lengths(&codec, path, unit.repeat(times).as_bytes()).contains(&0));
        }
    }
}
