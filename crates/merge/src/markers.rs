use std::collections::HashSet;

use imara_diff::{Algorithm, Diff, InternedInput, Token};

/// The length that Git gives its markers, and that editors highlight.
const USUAL_WIDTH: usize = 7;

/// The conflict markers for two texts. They are of a length that no line in either text can be taken for.
///
/// ```
/// let markers = merge::Markers::for_texts("Title\n=======\ntea", "Title\n=======\nmilk\n");
/// let combined = markers.combined();
/// assert_eq!(combined, "Title\n=======\n<<<<<<<< mine\ntea\n========\nmilk\n>>>>>>>> theirs\n");
/// assert_eq!(markers.first_in(&combined), Some(3));
/// assert_eq!(markers.first_in("Title\n=======\ntea with milk\n"), None);
/// ```
pub struct Markers<'a> {
    mine: &'a str,
    theirs: &'a str,
    width: usize,
}

impl<'a> Markers<'a> {
    /// Chooses the markers.
    pub fn for_texts(mine: &'a str, theirs: &'a str) -> Self {
        let taken: HashSet<_> = mine.lines().chain(theirs.lines()).map(width_of).collect();
        let width = (USUAL_WIDTH..).find(|width| !taken.contains(width)).unwrap_or(USUAL_WIDTH);
        Self { mine, theirs, width }
    }

    /// The lines that the texts share, with both versions between markers wherever they differ.
    pub fn combined(&self) -> String {
        let input = InternedInput::new(self.mine, self.theirs);
        let mut diff = Diff::compute(Algorithm::Myers, &input);
        diff.postprocess_lines(&input);
        let line_end = if self.mine.contains("\r\n") { "\r\n" } else { "\n" };
        let copy =
            |out: &mut String, lines: &[Token]| out.extend(lines.iter().map(|line| input.interner[*line]));
        let mark = |out: &mut String, sign: &str, label: &str| {
            if !out.is_empty() && !out.ends_with('\n') {
                out.push_str(line_end);
            }
            out.extend([&sign.repeat(self.width), label, line_end]);
        };
        let (mut out, mut position) = (String::new(), 0);
        for hunk in diff.hunks() {
            let [mine, theirs] =
                [hunk.before, hunk.after].map(|lines| lines.start as usize..lines.end as usize);
            copy(&mut out, &input.before[position..mine.start]);
            position = mine.end;
            mark(&mut out, "<", " mine");
            copy(&mut out, &input.before[mine]);
            mark(&mut out, "=", "");
            copy(&mut out, &input.after[theirs]);
            mark(&mut out, ">", " theirs");
        }
        copy(&mut out, &input.before[position..]);
        out
    }

    /// The number of the first line in `text` that is a marker, counted from 1.
    pub fn first_in(&self, text: &str) -> Option<usize> {
        text.lines().position(|line| width_of(line) == self.width).map(|index| index + 1)
    }
}

/// How many times a marker's sign stands at the start of `line`. An editor may have indented it, or added a BOM.
fn width_of(line: &str) -> usize {
    let line = line.trim_start_matches(['\u{feff}', ' ', '\t']);
    ['<', '=', '>'].iter().map(|sign| line.len() - line.trim_start_matches(*sign).len()).sum()
}
