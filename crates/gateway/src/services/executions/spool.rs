//! Keeps a command's output in a file, so that a client can read it from any offset, however slowly.
//!
//! Stdout and stderr share the file, in the order in which they arrived. An *offset* counts the bytes of both.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use tempfile::{NamedTempFile, TempPath};

/// Output that changes from one stream to the other more often than this is cut off, since each change takes memory.
const MAX_RUNS: usize = 1 << 17;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Channel {
    Stdout,
    Stderr,
}

pub(super) struct Spool {
    folder: PathBuf,
    /// Created for the first byte.
    path: Option<TempPath>,
    /// Open only until the command ends, since thousands of finished commands may be kept.
    writer: Option<File>,
    /// Each stretch of one stream, with the offset at which it ends.
    runs: Vec<(u64, Channel)>,
    /// For each stream, how many more bytes are kept.
    room: [u64; 2],
    /// With text, a character is never split between two reads. These are the starts of unfinished characters.
    unfinished: Option<[Vec<u8>; 2]>,
    pub(super) is_truncated: bool,
    /// Whether text had bytes that are not UTF-8.
    pub(super) is_lossy: bool,
}

impl Spool {
    pub(super) fn new(folder: PathBuf, max_size: u64, is_text: bool) -> Self {
        let (runs, unfinished) = (Vec::new(), is_text.then(Default::default));
        Self {
            folder,
            path: None,
            writer: None,
            runs,
            room: [max_size; 2],
            unfinished,
            is_truncated: false,
            is_lossy: false,
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.runs.last().map_or(0, |&(end, _)| end)
    }

    pub(super) fn append(&mut self, channel: Channel, bytes: &[u8]) -> io::Result<()> {
        let room = &mut self.room[channel as usize];
        let kept = &bytes[..bytes.len().min(*room as usize)];
        *room -= kept.len() as u64;
        self.is_truncated |= kept.len() < bytes.len();
        let Some(unfinished) = &mut self.unfinished else { return self.store(channel, kept) };
        let mut text = [&unfinished[channel as usize], kept].concat();
        unfinished[channel as usize] = text.split_off(whole_characters(&text));
        self.is_lossy |= str::from_utf8(&text).is_err();
        self.store(channel, &text)
    }

    /// Call it when the command has ended.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        let rests = self.unfinished.as_mut().map(std::mem::take).unwrap_or_default();
        for (channel, rest) in [Channel::Stdout, Channel::Stderr].into_iter().zip(rests) {
            // A character that only the limit has cut in two is left out.
            if !rest.is_empty() && self.room[channel as usize] > 0 {
                self.is_lossy = true;
                self.store(channel, &rest)?;
            }
        }
        self.writer = None;
        Ok(())
    }

    /// At most `max_size` bytes of one stream, from `offset` on. `None` if there are none yet.
    pub(super) fn read(
        &self,
        offset: u64,
        max_size: u64,
    ) -> io::Result<Option<(Channel, Vec<u8>)>> {
        let run = self.runs.get(self.runs.partition_point(|&(end, _)| end <= offset));
        let Some((&(end, channel), path)) = run.zip(self.path.as_ref()) else { return Ok(None) };
        let mut bytes = vec![0; max_size.min(end - offset) as usize];
        File::open(path)?.read_exact_at(&mut bytes, offset)?;
        if self.unfinished.is_some() && max_size < end - offset {
            bytes.truncate(whole_characters(&bytes));
        }
        Ok(Some((channel, bytes)))
    }

    fn store(&mut self, channel: Channel, bytes: &[u8]) -> io::Result<()> {
        let (end, continues) =
            (self.size(), self.runs.last().is_some_and(|&(_, last)| last == channel));
        if bytes.is_empty() {
            return Ok(());
        } else if !continues && self.runs.len() == MAX_RUNS {
            (self.room, self.is_truncated) = ([0; 2], true);
            return Ok(());
        }
        if self.path.is_none() {
            (self.writer, self.path) =
                Some(NamedTempFile::new_in(&self.folder)?.into_parts()).unzip();
        }
        self.writer.as_ref().ok_or(io::ErrorKind::BrokenPipe)?.write_all(bytes)?;
        self.runs.pop_if(|_| continues);
        self.runs.push((end + bytes.len() as u64, channel));
        Ok(())
    }
}

/// The length of `bytes` without a character that more bytes could complete.
fn whole_characters(bytes: &[u8]) -> usize {
    let is_unfinished = |&start: &usize| {
        str::from_utf8(&bytes[start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), ..Default::default() })]

        #[test]
        fn text_comes_back_whole_however_it_is_written_and_read(
            texts in ["[aé値😀]{0,20}", "[aé値😀]{0,20}"],
            written_size in 1..6usize,
            read_size in 4..9u64,
        ) {
            let mut spool = Spool::new(std::env::temp_dir(), 100, true);
            let mut chunks = texts.each_ref().map(|text| text.as_bytes().chunks(written_size));
            for channel in [Channel::Stdout, Channel::Stderr].repeat(80) {
                spool.append(channel, chunks[channel as usize].next().unwrap_or_default()).unwrap();
            }
            spool.finish().unwrap();
            let (mut read, mut offset) = ([String::new(), String::new()], 0);
            while let Some((channel, bytes)) = spool.read(offset, read_size).unwrap() {
                offset += bytes.len() as u64;
                read[channel as usize] += str::from_utf8(&bytes).unwrap();
            }
            prop_assert_eq!((read, spool.is_lossy, spool.is_truncated), (texts, false, false));
        }
    }
}
