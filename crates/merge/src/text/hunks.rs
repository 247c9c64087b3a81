use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput, Interner, Token};

use crate::Declined;

/// Merges the lines of the base, our side and their side.
pub(super) fn merge<'a>(versions: &[Vec<&'a str>; 3]) -> Result<Vec<&'a str>, Declined> {
    let mut interner = Interner::new(versions[0].len());
    let [base, ours, theirs]: [Vec<Token>; 3] =
        versions.each_ref().map(|lines| lines.iter().map(|&line| interner.intern(line)).collect());
    let mut lines = Lines(InternedInput { before: Vec::new(), after: Vec::new(), interner });

    let (our_edits, their_edits) = (lines.edits(&base, &ours), lines.edits(&base, &theirs));
    let merged = if lines.builds_on(&ours, &our_edits, &theirs, &their_edits) {
        ours.clone()
    } else if lines.builds_on(&theirs, &their_edits, &ours, &our_edits) {
        theirs.clone()
    } else {
        let their_edits = lines.not_covered(their_edits, &our_edits);
        apply(&base, lines.not_covered(our_edits, &their_edits), their_edits)?
    };
    Ok(merged.into_iter().map(|token| lines.0.interner[token]).collect())
}

/// One hunk of a diff.
struct Edit<'a> {
    /// Where it applies in the older version. It is empty for an insertion.
    range: Range<usize>,
    /// Where its lines begin in the newer version.
    lands_at: usize,
    removed: &'a [Token],
    added: &'a [Token],
}

fn apply<'a>(
    base: &[Token],
    mut edits: Vec<Edit<'a>>,
    theirs: Vec<Edit<'a>>,
) -> Result<Vec<Token>, Declined> {
    edits.extend(theirs);
    // The sort is stable, so of two insertions at one place ours stays first.
    edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
    let (mut merged, mut position) = (Vec::with_capacity(base.len()), 0);
    for edit in edits {
        merged.extend(base.get(position..edit.range.start).ok_or(Declined::Overlap)?);
        merged.extend(edit.added);
        position = edit.range.end;
    }
    merged.extend(&base[position..]);
    Ok(merged)
}

/// The distinct lines of all three versions, and room for a diff of any two.
struct Lines<'a>(InternedInput<&'a str>);

impl Lines<'_> {
    fn edits<'t>(&mut self, old: &'t [Token], new: &'t [Token]) -> Vec<Edit<'t>> {
        old.clone_into(&mut self.0.before);
        new.clone_into(&mut self.0.after);
        let mut diff = Diff::compute(Algorithm::Myers, &self.0);
        // Without a heuristic, a hunk that could stand in several places gets the same one on both sides.
        diff.postprocess_no_heuristic(&self.0);
        let widen = |range: Range<u32>| range.start as usize..range.end as usize;
        diff.hunks()
            .map(|hunk| (widen(hunk.before), widen(hunk.after)))
            .map(|(range, after)| Edit {
                lands_at: after.start,
                removed: &old[range.clone()],
                added: &new[after],
                range,
            })
            .collect()
    }

    /// Whether `later` already has every change of `earlier`, as the result of a merge has those of its sides.
    ///
    /// Hunks cannot be compared for this, since neighbours fuse and blank lines let them slide. It holds if the
    /// way from the base through `earlier` adds and removes each line exactly as often as the direct way.
    fn builds_on(&mut self, later: &[Token], direct: &[Edit], earlier: &[Token], first: &[Edit]) -> bool {
        let mut balance = vec![[0_i64; 2]; self.0.interner.num_tokens() as usize];
        // Tells whether the detour is still no longer than the direct way, for every line.
        let mut count = |edits: &[Edit], sign: i64| {
            for edit in edits {
                edit.removed.iter().for_each(|token| balance[token.0 as usize][0] += sign);
                edit.added.iter().for_each(|token| balance[token.0 as usize][1] += sign);
            }
            balance.as_flattened().iter().all(|&left| left >= 0)
        };
        if !(count(direct, 1) && count(first, -1)) {
            return false;
        }
        let second = self.edits(earlier, later);
        count(&second, -1);
        // New lines where `earlier` deleted some may be an edit of those very lines.
        let is_refilled = |deletion: &Edit| {
            let gap = deletion.lands_at..deletion.lands_at + deletion.added.len();
            touching(&second, &gap).any(|edit| edit.added.len() > edit.removed.len())
        };
        balance.iter().all(|&left| left == [0, 0])
            && !first.iter().filter(|edit| self.is_deletion(edit)).any(is_refilled)
    }

    /// Drops each edit that one of `others` makes too, by itself or as part of something larger.
    fn not_covered<'t>(&self, mut edits: Vec<Edit<'t>>, others: &[Edit]) -> Vec<Edit<'t>> {
        edits.retain(|edit| !touching(others, &edit.range).any(|other| self.covers(other, edit)));
        edits
    }

    fn covers(&self, outer: &Edit, inner: &Edit) -> bool {
        if inner.range.start < outer.range.start || outer.range.end < inner.range.end {
            false
        } else if self.is_deletion(inner) {
            outer.added == inner.added
        } else if inner.range.is_empty() && !outer.range.is_empty() {
            (inner.range.start == outer.range.start && outer.added.starts_with(inner.added))
                || (inner.range.end == outer.range.end && outer.added.ends_with(inner.added))
        } else {
            inner.range == outer.range && contains(outer.added, inner.added)
        }
    }

    /// Clearing a line counts as deleting it.
    fn is_deletion(&self, edit: &Edit) -> bool {
        !edit.removed.is_empty() && edit.added.iter().all(|&token| self.0.interner[token].trim().is_empty())
    }
}

/// The edits, out of a sorted list, that overlap the range or border on it.
fn touching<'e, 't>(edits: &'e [Edit<'t>], range: &Range<usize>) -> impl Iterator<Item = &'e Edit<'t>> {
    let first = edits.partition_point(|edit| edit.range.end < range.start);
    edits[first..].iter().take_while(|edit| edit.range.start <= range.end)
}

/// Searches as text, because the standard library does that in linear time.
fn contains(outer: &[Token], inner: &[Token]) -> bool {
    let spell = |tokens: &[Token]| tokens.iter().map(|token| format!("<{}>", token.0)).collect::<String>();
    spell(outer).contains(&spell(inner))
}
