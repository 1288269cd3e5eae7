//! Brings the two sides of a join together in the way that moves the fewest rows.

use std::sync::Arc;

use datafusion::common::JoinType::*;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, Join, LogicalPlan};
use itertools::Itertools;
use terrane_spatial::probes_are_left;

use super::{Cutter, Part, Place, hashable};
use crate::Result;

/// Whether each worker can join its share of this side with all of the other. Rows of the other that come out
/// alone would come out of every worker.
fn may_be_divided(join: &Join, side: usize, is_nearest: bool) -> bool {
    let seen_from_side = if side == 0 {
        join.join_type
    } else {
        join.join_type.swap()
    };
    matches!(
        seen_from_side,
        Inner | Left | LeftSemi | LeftAnti | LeftMark
    ) && (!is_nearest || probes_are_left(join) == (side == 0))
}

/// A side that is only tested for its keys needs each of them once.
fn distinct_keys(join: &Join, side: usize, part: Part) -> Result<Part> {
    let seen_from_other = if side == 1 {
        join.join_type
    } else {
        join.join_type.swap()
    };
    let keys = join
        .on
        .iter()
        .map(|(left, right)| [left, right][side].clone())
        .unique()
        .collect_vec();
    if !matches!(seen_from_other, LeftSemi | LeftAnti | LeftMark)
        || join.filter.is_some()
        || keys.is_empty()
        || !keys.iter().all(|key| matches!(key, Expr::Column(_)))
    {
        return Ok(part);
    }
    let distinct = Aggregate::try_new(Arc::new(part.plan.clone()), keys, Vec::new())?;
    Ok(part.with(LogicalPlan::Aggregate(distinct)))
}

impl Cutter<'_> {
    pub(super) fn join(
        &mut self,
        join: &Join,
        mut sides: Vec<Part>,
        is_nearest: bool,
    ) -> Result<Part> {
        let node = LogicalPlan::Join(join.clone());
        if sides.iter().all(|side| side.place != Place::Divided) {
            // Neighbours at one distance may be chosen otherwise each time.
            return self.in_one_place(
                &node,
                sides,
                if is_nearest {
                    Place::One
                } else {
                    Place::Anywhere
                },
            );
        }
        let has_one_hash = |(left, right): &&(Expr, Expr)| {
            hashable(left, &join.left)
                && hashable(right, &join.right)
                && left.get_type(join.left.schema()).ok()
                    == right.get_type(join.right.schema()).ok()
        };
        // NOT IN must know of a NULL wherever it is.
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = join
            .on
            .iter()
            .filter(has_one_hash)
            .filter(|_| !join.null_aware)
            .cloned()
            .unzip();
        let shuffled_rows = (!left_keys.is_empty()).then(|| sides[0].rows() + sides[1].rows());

        let staying = (0..2).filter(|&side| {
            sides[side].place == Place::Divided && may_be_divided(join, side, is_nearest)
        });
        let copied_rows = |side: usize| match &sides[1 - side] {
            other if other.place == Place::Anywhere => 0.0,
            other => other.rows() * self.workers as f64,
        };
        let staying = staying.min_by(|&a, &b| copied_rows(a).total_cmp(&copied_rows(b)));
        if let Some(side) =
            staying.filter(|&side| shuffled_rows.is_none_or(|rows| copied_rows(side) <= rows))
        {
            let other = &mut sides[1 - side];
            if other.place != Place::Anywhere {
                *other = self.sent(distinct_keys(join, 1 - side, other.clone())?, None)?;
            }
        } else if shuffled_rows.is_some() {
            for (side, keys) in [left_keys, right_keys].into_iter().enumerate() {
                sides[side] =
                    self.sent(distinct_keys(join, side, sides[side].clone())?, Some(keys))?;
            }
        } else {
            return self.in_one_place(&node, sides, Place::One);
        }
        Self::joined(&node, sides, Place::Divided)
    }
}
