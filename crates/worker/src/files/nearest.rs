//! When an edit's old text is not found, finds the most similar lines, so that the error can show
//! the model what it probably meant.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use crate::text;

const MAX_LINES_SHOWN: usize = 20;
const MAX_LINE_SIZE: usize = 200;
/// Similarity is costly to measure, so only this many lines of a file are compared.
const MAX_LINES_COMPARED: usize = 50_000;
const MIN_LIKENESS: f64 = 0.3;

pub(super) fn advice(text: &[u8], missing: &str) -> String {
    let text = text::display(text);
    let wanted: Vec<_> = missing.lines().take(MAX_LINES_SHOWN).map(str::trim).collect();
    let Some(start) = by_shared_lines(&text, &wanted).or_else(|| by_likeness(&text, &wanted))
    else {
        return "Nothing in the file is like it; read the file again".to_owned();
    };
    let mut advice = format!("The nearest match is at line {}:", start + 1);
    for (index, line) in text.lines().enumerate().skip(start).take(wanted.len()) {
        let _ = write!(advice, "\n{}→{}", index + 1, clip(line));
    }
    advice
}

/// Finds the line where the text most likely begins. Each line of the file that equals a wanted
/// line, ignoring indentation, adds its length to the score of the start that it implies.
fn by_shared_lines(text: &str, wanted: &[&str]) -> Option<usize> {
    let offsets: HashMap<_, _> = wanted.iter().copied().zip(0..).collect();
    let mut votes = BTreeMap::<usize, usize>::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        // A lone brace is found everywhere, and says nothing.
        if let Some(&offset) = offsets.get(line).filter(|_| line.len() > 2) {
            *votes.entry(index.saturating_sub(offset)).or_default() += line.len();
        }
    }
    votes.into_iter().rev().max_by_key(|&(_, votes)| votes).map(|(start, _)| start)
}

fn by_likeness(text: &str, wanted: &[&str]) -> Option<usize> {
    let (offset, longest) = wanted.iter().enumerate().max_by_key(|(_, line)| line.len())?;
    let likeness = |line: &str| strsim::sorensen_dice(clip(line.trim()), clip(longest));
    let scores = text.lines().take(MAX_LINES_COMPARED).map(likeness).enumerate();
    let (index, best) = scores.reduce(|best, next| if next.1 > best.1 { next } else { best })?;
    (best >= MIN_LIKENESS).then(|| index.saturating_sub(offset))
}

fn clip(line: &str) -> &str {
    &line[..line.floor_char_boundary(MAX_LINE_SIZE)]
}
