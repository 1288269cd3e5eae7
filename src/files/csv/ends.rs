//! Finds the bytes that end fields, many at a time. Looking for each in turn is mostly mispredicted branches.

const BLOCK_BYTES: usize = u64::BITS as usize;
/// How far it looks ahead, so that the places stay in the processor's nearest cache.
const BLOCKS_AT_ONCE: usize = 128;

pub(super) struct Ends<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    searched: usize,
    found: Vec<usize>,
    next: usize,
}

impl<'a> Ends<'a> {
    pub fn new(bytes: &'a [u8], delimiter: u8) -> Self {
        Self {
            bytes,
            delimiter,
            searched: 0,
            found: Vec::new(),
            next: 0,
        }
    }

    /// The first delimiter or line end at or after `from`, or else the end of the bytes. `from` never goes back.
    #[inline(always)]
    pub fn first(&mut self, from: usize) -> usize {
        loop {
            match self.found.get(self.next) {
                Some(&end) if end >= from => return end,
                Some(_) => self.next += 1,
                None => self.search(),
            }
        }
    }

    #[inline(never)]
    fn search(&mut self) {
        self.found.clear();
        self.next = 0;
        let (blocks, rest) = self.bytes[self.searched..].as_chunks::<BLOCK_BYTES>();
        for block in blocks.iter().take(BLOCKS_AT_ONCE) {
            self.add(block);
            self.searched += BLOCK_BYTES;
        }
        if blocks.is_empty() {
            let mut last = [b'\n'; BLOCK_BYTES];
            last[..rest.len()].copy_from_slice(rest);
            self.add(&last);
        }
    }

    #[inline(always)]
    fn add(&mut self, block: &[u8; BLOCK_BYTES]) {
        let mut is_end = [0; BLOCK_BYTES];
        for place in 0..BLOCK_BYTES {
            let byte = block[place];
            is_end[place] = u8::from((byte == self.delimiter) | (byte == b'\n') | (byte == b'\r'));
        }
        let mut bits = 0;
        for place in 0..BLOCK_BYTES / 8 {
            // The product has the lowest bit of each byte in its highest byte.
            let eight = u64::from_le_bytes(is_end.as_chunks::<8>().0[place]);
            bits |= eight.wrapping_mul(0x0102_0408_1020_4080) >> 56 << (8 * place);
        }
        while bits != 0 {
            self.found
                .push(self.searched + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}
