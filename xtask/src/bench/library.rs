//! The libraries' hot paths, on one thread and without I/O.

use std::hint::black_box;

use anyhow::Result;
use codec::{Codec, Format, Piece, Secrets};
use datastructure::{Document, Entry, History, LocalDoc, Metadata, RevTree};
use testkit::vault::Prose;

use super::Options;
use super::floor::seconds;

const SALT: &str = "c2FsdCBmb3IgdGhlIGxpYnJhcnkgYmVuY2htYXJrcy4=";

pub fn run(options: &Options) -> Result<()> {
    let scaled = |amount: f64| (amount * options.scale).ceil() as usize;
    let format = Format { encrypt: true, obfuscate: true, ..Format::default() };
    let codec =
        Codec::new(format, Secrets { passphrase: Some("benchmark".into()), id_key: None }, Some(SALT))?;
    codec.warm_up();
    let mut prose = Prose::new(options.seed);
    let notes: Vec<_> = (0..scaled(5e3)).map(|_| prose.note(3_000).into_bytes()).collect();
    let mut noise = vec![0; scaled(1e8)];
    fastrand::Rng::with_seed(options.seed).fill(&mut noise);

    println!("\n{:<22}{:>9}{:>9}", "libraries", "wall s", "MB/s");
    let mut children = Vec::new();
    for (kind, name, files) in [("notes", "a.md", &notes), ("binary", "a.png", &vec![noise])] {
        let bytes = files.iter().map(Vec::len).sum();
        let split =
            |file: &Vec<u8>| codec.split(name, file.len() as u64, &file[..]).collect::<Result<Vec<_>, _>>();
        let pieces =
            time(options, &format!("split {kind}"), bytes, files.iter().collect(), |file| Ok(split(file)?))?;
        children
            .extend(pieces.iter().map(|file| file.iter().map(|piece| piece.id.clone()).collect::<Vec<_>>()));
        let documents = pieces.into_iter().flatten().map(|piece| document(&codec, piece)).collect();
        let encoded =
            time(options, &format!("encode {kind}"), bytes, documents, |local| Ok(codec.encode(local)?))?;
        time(options, &format!("decode {kind}"), bytes, encoded, |remote| Ok(codec.decode(remote)?))?;
    }

    let bytes = notes.iter().map(Vec::len).sum();
    let large = prose.note(scaled(5e6)).into_bytes();
    for (name, bytes, bases) in
        [("merge notes", bytes, &notes[..]), ("merge a large note", large.len(), &[large][..])]
    {
        // Both sides change the body, or it would only be copied.
        let sides = bases.iter().map(|base| {
            let ours = String::from_utf8_lossy(base).replacen("]\n---\n", ", new]\n---\nStart.\n\n", 1);
            (base, ours.into_bytes(), [base, &b"End.\n"[..]].concat())
        });
        time(options, name, bytes, sides.collect(), |(base, ours, theirs)| {
            Ok(merge::merge("a.md", base, &ours, &theirs)?)
        })?;
    }

    let trees: Vec<_> = children
        .into_iter()
        .take(notes.len())
        .map(|children| conflicted(&Metadata { children, ..Metadata::default() }))
        .collect();
    let reach = |tree| Ok(gc::reachability(tree, gc::Retention::default())?.chunks.len());
    time(options, "reachability", bytes, trees.iter().collect(), reach).map(drop)
}

fn document(codec: &Codec, Piece { id, chunk }: Piece) -> LocalDoc {
    let history = codec.chunk_history(&id, &chunk);
    Document { id: id.into(), history, tombstone: false, body: Entry::Chunk(chunk) }
}

/// Two branches of ten revisions each.
fn conflicted(file: &Metadata) -> RevTree<Entry> {
    let mut tree = RevTree::default();
    for branch in 1..=2 {
        let histories =
            std::iter::successors(Some(History::root([0; 16])), |parent| Some(parent.child([branch; 16])));
        for history in histories.take(11) {
            tree.insert(&history, false, Some(Entry::File(file.clone())));
        }
    }
    tree
}

/// Prints the median time to map every input, and returns the outputs.
fn time<I: Clone, O>(
    options: &Options,
    name: &str,
    bytes: usize,
    inputs: Vec<I>,
    work: impl Fn(I) -> Result<O>,
) -> Result<Vec<O>> {
    let (mut times, mut outputs) = (Vec::new(), Vec::new());
    for _ in 0..options.repeat {
        let inputs = inputs.clone();
        outputs.clear();
        times.push(seconds(|| {
            inputs.into_iter().try_for_each(|input| work(input).map(|output| outputs.push(black_box(output))))
        })?);
    }
    times.sort_by(f64::total_cmp);
    let wall = times[times.len() / 2];
    println!("{name:<22}{wall:>9.3}{:>9.0}", bytes as f64 / 1e6 / wall);
    Ok(outputs)
}
