//! Joins, and the keys that they pass on.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::{Column, DFSchema, JoinType::*, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, lit};
use itertools::Itertools;
use tokio::sync::watch;

use super::formulas::{named_as, place_of, types_of};
use super::sideways::Sideways;
use super::{Planner, partitions};
use crate::lazy::is_integral;
use crate::operators::{self, Condition, JoinRules, NullKeys, OperatorExec, Plan};
use crate::table::is_key_type;

pub(super) fn is_supported(join: &Join) -> bool {
    let is_plain_not_in = join.join_type == LeftAnti && join.on.len() == 1 && join.filter.is_none();
    let have_one_type = |(a, b): &(_, _)| matches!((ExprSchemable::get_type(a, join.left.schema()), ExprSchemable::get_type(b, join.right.schema())), (Ok(a), Ok(b)) if a == b && !a.is_null());
    // A semi join's sides may have a name in common.
    let has_clear_names =
        || join.filter.is_none() || join.left.schema().join(join.right.schema()).is_ok();
    (!join.null_aware || is_plain_not_in) && has_clear_names() && join.on.iter().all(have_one_type)
}

/// For a join with no keys, a key of its first term and `true`, if that term is about one side alone. An outer join
/// cannot filter that side by it, and would otherwise pair even the rows that fail it with all the others.
fn gate(join: &Join) -> Option<(Expr, Expr)> {
    let is_keyless = join.on.is_empty() && join.null_equality == NullEquality::NullEqualsNothing;
    let term = *split_conjunction(join.filter.as_ref().filter(|_| is_keyless)?).first()?;
    let is_about = |side: &LogicalPlan| {
        let is_own = |column: &&Column| side.schema().has_column(column);
        term.column_refs().iter().all(is_own)
            && term
                .get_type(side.schema())
                .is_ok_and(|found| found == DataType::Boolean)
    };
    match [is_about(&join.left), is_about(&join.right)] {
        _ if term.is_volatile() => None,
        [true, false] => Some((term.clone(), lit(true))),
        [false, true] => Some((lit(true), term.clone())),
        _ => None,
    }
}

/// The columns of one input that have the values of a column of the result.
fn sources(join: &Join, place: usize, input: usize) -> Vec<usize> {
    let schemas = [join.left.schema(), join.right.schema()];
    let [left, right] = schemas.map(|schema| schema.fields().len());
    let (own, place) = match join.join_type {
        RightSemi | RightAnti | RightMark if place < right => (1, place),
        Inner | Left | Right | Full if place >= left => (1, place - left),
        RightMark => return Vec::new(),
        _ if place < left => (0, place),
        _ => return Vec::new(),
    };
    if own == input {
        return vec![place];
    }
    // Rows of the other input that have another key could only match rows that are left out.
    let matters_only_if_matched = matches!(
        (join.join_type, own),
        (Inner | LeftSemi | RightSemi, _) | (Left, 0) | (Right, 1)
    );
    let pairs = join
        .on
        .iter()
        .map(|(a, b)| [place_of(a, schemas[0]), place_of(b, schemas[1])]);
    pairs
        .filter(|pair| matters_only_if_matched && pair[own] == Some(place))
        .filter_map(|pair| pair[input])
        .collect()
}

impl Planner<'_> {
    /// `output` has the columns that a projection takes of the join, and that projection's schema.
    pub(super) async fn join(
        &self,
        plan: &LogicalPlan,
        join: &Join,
        output: Option<(&Vec<usize>, &DFSchema)>,
        sideways: Sideways,
    ) -> Result<Plan> {
        if !is_supported(join) {
            return self.stock_node(plan).await;
        }
        let null_keys = match join.null_equality {
            _ if join.null_aware => NullKeys::Unknown,
            NullEquality::NullEqualsNothing => NullKeys::Nothing,
            NullEquality::NullEqualsNull => NullKeys::Null,
        };
        let (left, right) = (join.left.schema(), join.right.schema());
        let first = self
            .node(&join.left, sideways.moved(|place| sources(join, place, 0)))
            .await?;
        let gate = gate(join);
        let on = join.on.iter().chain(&gate);
        let (first_keys, types) =
            self.formulas(on.clone().map(|(key, _)| key), left, &first.schema())?;

        let (mut sideways, mut promises) =
            (sideways.moved(|place| sources(join, place, 1)), Vec::new());
        let ignores_unmatched = matches!(
            join.join_type,
            Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi
        );
        if self.all.switches.filter_by_keys && ignores_unmatched && null_keys == NullKeys::Nothing {
            for (number, ((_, key), data_type)) in join
                .on
                .iter()
                .zip(&types)
                .filter(|(_, found)| is_integral(found))
                .enumerate()
            {
                if let Some(place) = place_of(key, right).filter(|_| is_key_type(data_type)) {
                    let (promise, keys) = watch::channel(None);
                    sideways.push(place, keys);
                    promises.push((number, promise));
                }
            }
        }
        let second = self.node(&join.right, sideways).await?;
        promises.retain(|(_, promise)| !promise.is_closed());

        let schemas = [first.schema(), second.schema()];
        let condition = match &join.filter {
            Some(filter) => {
                let both = Schema::new(
                    schemas
                        .iter()
                        .flat_map(|schema| schema.fields())
                        .cloned()
                        .collect_vec(),
                );
                self.condition(filter, &left.join(right)?, &both)?
            }
            None => Condition::default(),
        };
        let mut types = match join.join_type {
            Inner | Left | Right | Full => [types_of(&schemas[0]), types_of(&schemas[1])].concat(),
            LeftSemi | LeftAnti | LeftMark => types_of(&schemas[0]),
            RightSemi | RightAnti | RightMark => types_of(&schemas[1]),
        };
        types.push(DataType::Boolean);
        let schema = match output {
            Some((places, logical)) => named_as(
                logical,
                places.iter().map(|&place| types[place].clone()).collect(),
            ),
            None => named_as(&join.schema, types),
        };
        let rules = JoinRules {
            kind: join.join_type,
            keys: [
                first_keys,
                self.formulas(on.map(|(_, key)| key), right, &schemas[1])?.0,
            ],
            null_keys,
            condition,
            schemas,
            promises,
            output: output.map(|(places, _)| places.clone()),
        };
        let partitions = partitions(&second);
        Ok(OperatorExec::plan(
            operators::Join::from(rules),
            vec![first, second],
            schema,
            partitions,
        ))
    }
}
