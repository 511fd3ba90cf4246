//! Performs a [`Grep`]: searches file contents, in order of path, in bounded memory.
//!
//! A parallel pass only counts matches, and keeps a [`Tally`] of the first files that could fill
//! the [`Page`]. A second pass reads just the files that fall on the page, with line numbers and
//! context.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkMatch};
use parking_lot::Mutex;
use toolgate_protocol::call::{Failure, Grep, Matches};

use super::page::{MAX_MATCHES, Page};
use super::pattern::Pattern;
use super::skipped::{self, Reason, Wanted};
use super::walk::{Entry, Walk};
use crate::cancel::Cancel;
use crate::files;
use crate::paths::{self, Folder};
use crate::text::{Encoding, Text};

/// A line, with its context, must fit in this.
const MAX_BUFFER: usize = 64 << 20;
/// A file up to this size is searched in one piece.
const SMALL_FILE: usize = 128 << 10;
const MAX_UNFINISHED_NAMED: usize = 5;
/// To explain an empty result, at most this many bytes of skipped files are searched.
const MAX_SKIPPED_SIZE: u64 = 8 << 20;
const MAX_UNREAD_KEPT: usize = 1000;

pub(crate) fn grep(request: Grep, folder: &Folder, cancel: &Cancel) -> Result<Matches, Failure> {
    let pattern = Pattern::new(&request)?;
    let target = folder.resolve(&request.scope.path);
    let mut page = Page::new(&request, &pattern);
    let mut searcher = searcher()
        .line_number(true)
        .before_context(request.context)
        .after_context(request.context)
        .build();
    let mut buffer = vec![0; SMALL_FILE];

    if !target.path.is_dir() {
        let searched = files::open(&target.path).and_then(|(file, _)| {
            let text = Text::new(cancel.wrap(file), &mut buffer)?;
            let text = text.ok_or_else(|| io::Error::other("it is a binary file"))?;
            search(&mut searcher, &pattern, text, page.file(target.name, u64::MAX))
        });
        searched.map_err(|cause| target.failure("search", &cause))?;
        return Ok(page.finish());
    }

    let walk = Walk::new(folder, &request.scope)?;
    let tally =
        count_matches(&walk, &pattern, request.offset.saturating_add(MAX_MATCHES + 1), cancel);
    for (relative, &count) in &tally.counts {
        if page.has_more() {
            break;
        }
        // A file that has gone since it was counted has no matches now.
        if !page.passes_over(count)
            && let path = walk.base.join(relative)
            && let Ok(text) =
                as_text(files::open(&path).map(|(file, _)| file), &path, &mut buffer, cancel)
        {
            let name = paths::spell(relative.as_ref());
            let _ = search(&mut searcher, &pattern, text, page.file(&name, count));
        }
    }
    let Tally { counts, unfinished, has_files, unread, .. } = tally;
    let notes = match counts.is_empty() {
        true => {
            let unmatched_glob = request.scope.include.as_deref().filter(|_| !has_files);
            explain_miss(&walk, &pattern, unmatched_glob, unread)
        }
        false => Vec::new(),
    };
    Ok(Matches { unfinished, notes, ..page.finish() })
}

fn explain_miss(
    walk: &Walk,
    pattern: &Pattern,
    unmatched_glob: Option<&str>,
    mut unread: Vec<(PathBuf, Reason)>,
) -> Vec<String> {
    let (mut searcher, mut bytes_left) = (searcher().line_number(false).build(), MAX_SKIPPED_SIZE);
    let mut has_match = |path: &Path| {
        let (file, size) = files::open(path).ok()?;
        bytes_left = bytes_left.checked_sub(size)?;
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes).ok()?;
        let text = Encoding::detect(&bytes, true).unwrap_or(Encoding::Utf8).decode_lossy(&bytes);
        let mut counter = Counter { count: 0, wanted: 1 };
        search(&mut searcher, pattern, Text::Whole(&text), &mut counter).ok()?;
        Some(counter.count > 0)
    };
    unread.sort_unstable();
    let has_match = Some(&mut has_match as _);
    skipped::explain(
        walk,
        Wanted { unmatched_glob, files: true, folders: false, has_match, unread },
    )
}

/// The first files by path that together hold `wanted` matches.
#[derive(Default)]
struct Tally {
    wanted: u64,
    counts: BTreeMap<OsString, u64>,
    sum: u64,
    unfinished: Vec<String>,
    /// Whether the walk visited any file.
    has_files: bool,
    /// Some of the files that could not be read as text.
    unread: Vec<(PathBuf, Reason)>,
}

impl Tally {
    /// Notes a visit to a file, and returns whether the file still has to be searched.
    fn visit(&mut self, path: &OsStr) -> bool {
        self.has_files = true;
        !self.is_settled_before(path)
    }

    fn add_unread(&mut self, path: &Path, reason: Reason) {
        if self.counts.is_empty() && self.unread.len() < MAX_UNREAD_KEPT {
            self.unread.push((path.into(), reason));
        }
    }

    fn is_settled_before(&self, path: &OsStr) -> bool {
        self.sum >= self.wanted
            && self.counts.last_key_value().is_some_and(|(last, _)| **last < *path)
    }

    fn add(&mut self, path: &OsStr, count: u64) {
        self.counts.insert(path.to_owned(), count);
        self.sum += count;
        while let Some(last) = self.counts.last_entry()
            && self.sum - last.get() >= self.wanted
        {
            self.sum -= last.remove();
        }
    }
}

fn count_matches(walk: &Walk, pattern: &Pattern, wanted: u64, cancel: &Cancel) -> Tally {
    let shared = Mutex::new(Tally { wanted, ..Tally::default() });
    walk.run(cancel, || {
        let shared = &shared;
        let mut searcher = searcher().line_number(false).build();
        let mut buffer = vec![0; SMALL_FILE];
        // Threads that shared a pattern would queue for its scratch space.
        let pattern = pattern.clone();
        move |entry @ &Entry { path, relative, kind, .. }: &Entry| {
            if !kind.is_file() || !shared.lock().visit(relative.as_os_str()) {
                return;
            }
            let text = match as_text(entry.open(), path, &mut buffer, cancel) {
                Ok(text) => text,
                Err(reason) => return shared.lock().add_unread(relative, reason),
            };
            let mut counter = Counter { count: 0, wanted };
            if let Err(cause) = search(&mut searcher, &pattern, text, &mut counter) {
                let unfinished = &mut shared.lock().unfinished;
                if unfinished.len() < MAX_UNFINISHED_NAMED {
                    unfinished.push(format!("{}: {cause}", paths::spell(relative)));
                }
            }
            if counter.count > 0 {
                shared.lock().add(relative.as_os_str(), counter.count);
            }
        }
    });
    shared.into_inner()
}

struct Counter {
    count: u64,
    wanted: u64,
}

impl Sink for Counter {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, _: &SinkMatch) -> io::Result<bool> {
        self.count += 1;
        Ok(self.count < self.wanted)
    }
}

fn as_text<'a>(
    opened: io::Result<File>,
    path: &Path,
    buffer: &'a mut [u8],
    cancel: &'a Cancel,
) -> Result<Text<'a>, Reason> {
    match opened.and_then(|file| Text::new(cancel.wrap(file), buffer)) {
        // A mask may be readable, as an empty file.
        Ok(Some(Text::Whole([]))) | Err(_) if toolgate_jail::is_hidden(path) => Err(Reason::Hidden),
        Ok(text) => text.ok_or(Reason::Binary),
        Err(_) => Err(Reason::Unreadable),
    }
}

fn searcher() -> SearcherBuilder {
    let mut builder = SearcherBuilder::new();
    // A log can have a run of NULs in its middle, and what follows is still worth searching.
    builder.binary_detection(BinaryDetection::none());
    builder.bom_sniffing(false).heap_limit(Some(MAX_BUFFER));
    builder
}

fn search(
    searcher: &mut Searcher,
    pattern: &Pattern,
    text: Text,
    sink: impl Sink<Error = io::Error>,
) -> io::Result<()> {
    match (pattern, text) {
        (Pattern::Linear(linear), Text::Whole(bytes)) => {
            searcher.search_slice(&**linear, bytes, sink)
        }
        (Pattern::Linear(linear), Text::Stream(text)) => {
            searcher.search_reader(&**linear, text, sink)
        }
        (Pattern::Backtracking(fancy), Text::Whole(bytes)) => {
            searcher.search_slice(fancy, bytes, sink)
        }
        (Pattern::Backtracking(fancy), Text::Stream(text)) => {
            searcher.search_reader(fancy, text, sink)
        }
    }
}
