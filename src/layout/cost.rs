//! What a layout costs a workload, in bytes.
//!
//! Parquet already skips unwanted columns, so groups save no needed bytes. They save requests, the
//! bytes between wanted chunks, and rewrites. For one file:
//!
//! ```text
//! read      GET + needed bytes, and for each gap its bytes if that is read through, or else GET
//! rewrite   GET + PUT + (1 + REWRITE) · file bytes   when an UPDATE writes any of its columns
//! exist     PUT, once a window                       keeps the number of files down
//! ```

/// The largest gap that a scan reads through, within a row group or from one to the next.
const MERGE_DISTANCE: f64 = terrane_store::MERGE_DISTANCE as f64;
/// Estimates. A request is priced at what a connection to S3 delivers during the latency of one, a put
/// at two requests, and decoding, encoding and uploading a byte each at one more read.
pub(super) const REQUEST_BYTES: f64 = (2 << 20) as f64;
const REQUESTS_PER_PUT: f64 = 2.0;
const REWRITE: f64 = 3.0;

/// A table's sizes, and what a window of statements did to it.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// For each column, its average bytes in one row group.
    pub chunk_bytes: Vec<f64>,
    /// The number of segments.
    pub segments: f64,
    /// The price of a request, in bytes.
    pub request_bytes: f64,
    /// The distinct accesses.
    pub patterns: Vec<Pattern>,
}

/// The accesses that use one set of columns. Cost is linear in the totals, so they are summed.
#[derive(Clone, Debug, Default)]
pub struct Pattern {
    /// The columns read.
    pub reads: Vec<usize>,
    /// The columns written.
    pub writes: Vec<usize>,
    /// How many accesses there were.
    pub count: f64,
    /// The segments that they touched.
    pub segments: f64,
    /// The row groups that they touched.
    pub row_groups: f64,
    /// The runs of neighbouring row groups that those form.
    pub runs: f64,
}

impl Pattern {
    /// Every column that it reads or writes, once.
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> + Clone {
        let written_only = self.writes.iter().filter(|c| !self.reads.contains(c));
        self.reads.iter().chain(written_only).copied()
    }
}

impl Workload {
    /// The cost of a layout.
    pub fn cost(&self, groups: &[Vec<usize>]) -> f64 {
        let mut pricer = Pricer::new(self);
        groups.iter().map(|group| pricer.price(group)).sum()
    }

    /// The cost of rewriting files of these sizes.
    pub(super) fn rewrite_cost(&self, files: f64, bytes: f64) -> f64 {
        files * (1.0 + REQUESTS_PER_PUT) * self.request_bytes + (1.0 + REWRITE) * bytes
    }

    fn gap_cost(&self, gap: f64) -> f64 {
        if gap <= MERGE_DISTANCE {
            gap
        } else {
            self.request_bytes
        }
    }
}

/// What one pattern needs of the file so far.
#[derive(Clone, Copy)]
struct Need {
    /// Where its first chunk starts and its last ends, within a row group.
    start: f64,
    end: f64,
    /// Its chunks, and the price of the gaps between them.
    bytes: f64,
    rewrites: bool,
}

/// Prices a file as columns are added to its end, touching only the patterns that use them.
pub(super) struct Pricer<'a> {
    workload: &'a Workload,
    /// For each column, the patterns that use it and whether they write it.
    users: Vec<Vec<(usize, bool)>>,
    needs: Vec<Option<Need>>,
    touched: Vec<usize>,
    width: f64,
    /// Counts the steps taken, so that a search can bound its time.
    pub work: u64,
}

impl<'a> Pricer<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let mut users = vec![Vec::new(); workload.chunk_bytes.len()];
        for (index, pattern) in workload.patterns.iter().enumerate() {
            for column in pattern.columns() {
                users[column].push((index, pattern.writes.contains(&column)));
            }
        }
        Self {
            workload,
            users,
            needs: vec![None; workload.patterns.len()],
            touched: Vec::new(),
            width: 0.0,
            work: 0,
        }
    }

    /// The patterns that use a column. Columns with equal users are best kept together.
    pub fn users(&self, column: usize) -> &[(usize, bool)] {
        &self.users[column]
    }

    /// Starts an empty file.
    pub fn clear(&mut self) {
        self.touched.drain(..).for_each(|p| self.needs[p] = None);
        self.width = 0.0;
    }

    pub fn push(&mut self, column: usize) {
        let (start, bytes) = (self.width, self.workload.chunk_bytes[column]);
        self.width += bytes;
        self.work += 1 + self.users[column].len() as u64;
        for &(pattern, writes) in &self.users[column] {
            let need = self.needs[pattern].get_or_insert_with(|| {
                self.touched.push(pattern);
                Need {
                    start,
                    end: start,
                    bytes: 0.0,
                    rewrites: false,
                }
            });
            need.bytes += self.workload.gap_cost(start - need.end) + bytes;
            need.end = self.width;
            need.rewrites |= writes;
        }
    }

    /// The cost of the file so far.
    pub fn total(&self) -> f64 {
        let costs = self.touched.iter().map(|&index| {
            let pattern = &self.workload.patterns[index];
            let need = self.needs[index].expect("it was touched");
            if need.rewrites {
                return self
                    .workload
                    .rewrite_cost(pattern.segments, pattern.row_groups * self.width);
            }
            let to_next_row_group = self.workload.gap_cost(self.width - need.end + need.start);
            pattern.runs * self.workload.request_bytes
                + pattern.row_groups * need.bytes
                + (pattern.row_groups - pattern.runs) * to_next_row_group
        });
        costs.sum::<f64>() + self.workload.segments * REQUESTS_PER_PUT * self.workload.request_bytes
    }

    /// The cost of a file with these columns. No columns need no file.
    pub fn price(&mut self, group: &[usize]) -> f64 {
        self.clear();
        group.iter().for_each(|&column| self.push(column));
        if group.is_empty() { 0.0 } else { self.total() }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub const MIB: f64 = (1 << 20) as f64;

    /// `a` is column 0.
    pub fn columns(letters: &str) -> Vec<usize> {
        letters
            .bytes()
            .map(|letter| (letter - b'a').into())
            .collect()
    }

    pub fn groups(layout: &str) -> Vec<Vec<usize>> {
        layout.split('|').map(columns).collect()
    }

    /// Full scans of one segment of eight row groups, in which every chunk is half a mebibyte.
    pub fn scans(statements: &[&str], times: f64) -> Workload {
        let patterns = statements.iter().map(|letters| Pattern {
            reads: columns(letters),
            writes: Vec::new(),
            count: times,
            segments: times,
            row_groups: 8.0 * times,
            runs: times,
        });
        Workload {
            chunk_bytes: vec![MIB / 2.0; 6],
            request_bytes: MIB,
            segments: 1.0,
            patterns: patterns.collect(),
        }
    }

    pub fn worked_example() -> Workload {
        let mut workload = scans(&["a", "bf", "acd", "f", "e"], 10.0);
        let mut update = scans(&["f"], 1.0).patterns.remove(0);
        update.writes = columns("f");
        workload.patterns.push(update);
        workload
    }

    #[test]
    fn costs_match_those_worked_by_hand() {
        let workload = worked_example();
        for (layout, mebibytes) in [
            ("abcdef", 906.0),
            ("ef|bdca", 699.0),
            ("a|b|c|d|e|f", 431.0),
            ("a|b|cd|e|f", 419.0),
        ] {
            assert_eq!(workload.cost(&groups(layout)) / MIB, mebibytes, "{layout}");
        }
    }
}
