//! Who may replace a segment's files.
//!
//! A rewrite or an UPDATE in place first claims its segments. An UPDATE that cannot get a claim
//! deletes and appends instead, so it never waits, and a rewrite's work is never wasted.

use std::sync::Arc;

use hashbrown::HashSet;
use parking_lot::Mutex;

use crate::{SegmentId, TableId};

#[derive(Clone, Debug, Default)]
pub(crate) struct Claims(Arc<Mutex<HashSet<(TableId, SegmentId)>>>);

/// Released on drop. It travels with its commit, so it is held until that is published or refused.
#[derive(Debug)]
pub(crate) struct Claim {
    claims: Claims,
    segment: (TableId, SegmentId),
}

impl Claims {
    pub fn try_claim(&self, table: TableId, segment: SegmentId) -> Option<Claim> {
        let claimed = self.0.lock().insert((table, segment));
        claimed.then(|| Claim {
            claims: self.clone(),
            segment: (table, segment),
        })
    }

    pub fn contains(&self, table: TableId, segment: SegmentId) -> bool {
        self.0.lock().contains(&(table, segment))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.0.lock().remove(&self.segment);
    }
}
