//! Parses git's index, versions 2 to 4. Both the gateway and the worker need to know which files git
//! tracks, and neither may run git to find out.

/// Times, device, inode, mode, owner and size come before an entry's hash.
const STAT_SIZE: usize = 40;
const MODE: std::ops::Range<usize> = 24..28;
/// SHA-1 and SHA-256. The index does not say which it holds, but only one of them parses.
const HASH_SIZES: [usize; 2] = [20, 32];
const EXTENDED: usize = 0x4000;
const NAME_SIZE: usize = 0x0FFF;
const MAX_NAME_SIZE: usize = 4096;
/// Bounds the memory used. Version 4 compresses names, so an entry of 64 bytes can expand to 4,096.
const MAX_SIZE_OF_NAMES: usize = 128 << 20;

/// One entry of the index, without its cached `stat` data.
#[derive(PartialEq, Eq)]
pub struct Staged<'a> {
    pub name: Vec<u8>,
    pub mode: usize,
    pub hash: &'a [u8],
    flags: (usize, &'a [u8]),
}

/// Returns `None` if `bytes` is not an index.
pub fn staged(bytes: &[u8]) -> Option<Vec<Staged<'_>>> {
    parse(bytes).map(|(entries, _)| entries)
}

/// The entries, and all that follows them.
pub fn parse(bytes: &[u8]) -> Option<(Vec<Staged<'_>>, &[u8])> {
    HASH_SIZES.into_iter().find_map(|size| entries(Reader(bytes), size))
}

fn entries(mut reader: Reader<'_>, hash_size: usize) -> Option<(Vec<Staged<'_>>, &[u8])> {
    reader.take(4).filter(|magic| magic == b"DIRC")?;
    let version = reader.number(4).filter(|version| (2..=4).contains(version))?;
    let (mut index, mut name, mut room) = (Vec::new(), Vec::new(), MAX_SIZE_OF_NAMES);
    for _ in 0..reader.number(4)? {
        let start = reader.0.len();
        let mode = Reader(&reader.take(STAT_SIZE)?[MODE]).number(4)?;
        let hash = reader.take(hash_size)?;
        let flags = reader.number(2)?;
        let more_flags = reader.take(if flags & EXTENDED == 0 { 0 } else { 2 })?;

        // Version 4 says how much of the previous name to drop, and has no padding.
        let kept = if version == 4 { name.len().checked_sub(reader.varint()?)? } else { 0 };
        name.truncate(kept);
        name.extend(reader.take(reader.0.iter().position(|&byte| byte == 0)?)?);
        reader.take(if version == 4 { 1 } else { 8 - (start - reader.0.len()) % 8 })?;
        if name.is_empty()
            || name.len() > MAX_NAME_SIZE
            || name.len().min(NAME_SIZE) != flags & NAME_SIZE
        {
            return None;
        }
        room = room.checked_sub(name.len())?;
        index.push(Staged { name: name.clone(), mode, hash, flags: (flags, more_flags) });
    }
    Some((index, reader.0))
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    fn number(&mut self, size: usize) -> Option<usize> {
        Some(self.take(size)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Seven bits a byte, where each further byte also adds one.
    fn varint(&mut self) -> Option<usize> {
        let mut number = 0usize;
        loop {
            let byte = self.number(1)?;
            number = number.checked_mul(128)? | (byte & 0x7F);
            if byte & 0x80 == 0 {
                return Some(number);
            }
            number = number.checked_add(1)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_unfold_past_the_limit_are_not_read() {
        let index = |count: usize| {
            let head = [[0; STAT_SIZE + 20].as_slice(), &[0x0F, 0xFF, 0]].concat();
            let first = [&head[..], &[b'a'; MAX_NAME_SIZE], &[0]].concat();
            let repeats = [&head[..], &[0]].concat().repeat(count - 1);
            [&b"DIRC\0\0\0\x04"[..], &(count as u32).to_be_bytes(), &first, &repeats].concat()
        };
        let most = MAX_SIZE_OF_NAMES / MAX_NAME_SIZE;
        assert!(staged(&index(most)).is_some() && staged(&index(most + 1)).is_none());
    }
}
