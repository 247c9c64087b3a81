use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput, Token};

const CONTEXT: u32 = 3;

/// The hunks of a unified diff, without a file header. Equal texts give an empty string.
///
/// The lines are copied as they are, so a caller that prints them has to deal with control characters.
pub fn diff(old: &str, new: &str) -> String {
    let input = InternedInput::new(old, new);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let hunks: Vec<_> = diff.hunks().collect();

    let print = |out: &mut String, sign: char, side: &[Token], lines: Range<u32>| {
        for &token in &side[lines.start as usize..lines.end as usize] {
            out.push(sign);
            out.push_str(input.interner[token]);
            if !out.ends_with('\n') {
                out.push_str("\n\\ No newline at end of file\n");
            }
        }
    };
    let mut out = String::new();
    for group in hunks.chunk_by(|earlier, later| later.before.start - earlier.before.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let (above, below) =
            (CONTEXT.min(first.before.start), CONTEXT.min(input.before.len() as u32 - last.before.end));
        let before = first.before.start - above..last.before.end + below;
        let after = first.after.start - above..last.after.end + below;
        out += &format!("@@ -{} +{} @@\n", span(&before), span(&after));

        let mut position = before.start;
        for hunk in group {
            print(&mut out, ' ', &input.before, position..hunk.before.start);
            print(&mut out, '-', &input.before, hunk.before.clone());
            print(&mut out, '+', &input.after, hunk.after.clone());
            position = hunk.before.end;
        }
        print(&mut out, ' ', &input.before, position..before.end);
    }
    out
}

/// An empty range is named by the line before it.
fn span(lines: &Range<u32>) -> String {
    format!("{},{}", lines.start + u32::from(!lines.is_empty()), lines.len())
}
