//! Chooses a standing join's index from its condition.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::logical_expr as logical;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::utils::{collect_columns, conjunction_opt};
use itertools::Itertools;
use terrane_spatial::standing::{
    Dispatcher, Keywords, MatchRule, Matcher, NearestTest, SpatialTest,
};
use terrane_spatial::{Kind, SpatialType};

use super::{Compiler, mark, not_incremental, types_of};
use crate::continuous::delta::{Codec, Expression};
use crate::continuous::operators::{Filter, Index, Input, Join, KeyColumns, NearestJoin, Node};
use crate::optimizer::Switches;
use crate::{Result, workers};

/// A join's conditions, from which the index takes those that it can test.
struct Conditions {
    /// Both sides' columns.
    schema: DFSchema,
    left_width: usize,
    rest: Vec<Expression>,
    keys: [KeyColumns; 2],
}

impl Conditions {
    /// The one side whose columns the expression reads.
    fn side_of(&self, expression: &Expression) -> Option<usize> {
        collect_columns(expression)
            .iter()
            .map(|column| usize::from(column.index() >= self.left_width))
            .all_equal_value()
            .ok()
    }

    /// The side of the first, if the second is from the other.
    fn sides_of(&self, [first, second]: &[Expression; 2]) -> Option<usize> {
        self.side_of(first)
            .filter(|&side| self.side_of(second) == Some(1 - side))
    }

    fn take<T>(&mut self, recognise: impl Fn(&Self, &Expression) -> Option<T>) -> Option<T> {
        let (place, found) = self
            .rest
            .iter()
            .enumerate()
            .find_map(|(place, condition)| Some((place, recognise(self, condition)?)))?;
        self.rest.remove(place);
        Some(found)
    }

    fn set_geometries(&mut self, operands: &[Expression; 2], first_side: usize) {
        self.keys[first_side].geometry = Some(operands[0].clone());
        self.keys[1 - first_side].geometry = Some(operands[1].clone());
    }

    /// With the side of its first operand.
    fn take_spatial(&mut self) -> Option<(SpatialTest, usize)> {
        self.take(|this, condition| {
            let test = SpatialTest::of(condition)?;
            let is_usable = |distance: &Expression| {
                this.side_of(distance).is_some() || collect_columns(distance).is_empty()
            };
            this.sides_of(&test.operands)
                .filter(|_| test.distance.iter().all(is_usable))
                .map(|side| (test, side))
        })
    }

    /// With the side of the subscriptions.
    fn take_keywords(&mut self) -> Option<(Keywords, usize)> {
        let (wanted, lists, side) = self.take(|this, condition| {
            let call = condition.downcast_ref::<ScalarFunctionExpr>()?;
            let wanted = match call.name() {
                "array_has_all" => Keywords::All,
                "array_has_any" => Keywords::Any,
                _ => return None,
            };
            let lists = [call.args().get(1)?.clone(), call.args()[0].clone()];
            let has_words = |list: &Expression| matches!(list.data_type(this.schema.as_arrow()), Ok(DataType::List(item)) if item.data_type().is_string() || item.data_type().is_integer());
            this.sides_of(&lists).filter(|_| lists.iter().all(has_words)).map(|side| (wanted, lists, side))
        })?;
        let [subscriptions, objects] = lists.map(Some);
        (self.keys[side].keywords, self.keys[1 - side].keywords) = (subscriptions, objects);
        Some((wanted, side))
    }

    fn is_point(&self, geometry: &Expression) -> bool {
        let found = geometry
            .return_field(self.schema.as_arrow())
            .ok()
            .and_then(|field| SpatialType::of(&field)?.subtype);
        matches!(found, Some((Some(Kind::Point), _)))
    }
}

impl Compiler<'_> {
    pub(super) fn join(&mut self, join: &logical::Join, is_read: &[bool]) -> Result<Node> {
        if join.null_aware {
            return not_incremental("NOT IN with a subquery, unlike NOT EXISTS,");
        }
        let schema = join.left.schema().join(join.right.schema())?;
        let mut conditions = Conditions {
            rest: self.expressions(join.filter.iter().flat_map(split_conjunction), &schema)?,
            left_width: join.left.schema().fields().len(),
            keys: Default::default(),
            schema,
        };
        let nearest = conditions
            .take(|_, condition| NearestTest::of(condition).transpose())
            .transpose()?;
        let index = match &nearest {
            Some(_) if join.join_type != JoinType::Inner => {
                return not_incremental("an outer join on ST_KNN");
            }
            Some(test) => {
                self.note(format_args!("Join: the {} nearest", test.k));
                None
            }
            None => Some(self.index(join, &mut conditions)?),
        };
        let probes = nearest.as_ref().and_then(|test| {
            conditions
                .sides_of(&test.operands)
                .inspect(|&side| conditions.set_geometries(&test.operands, side))
        });

        let Conditions {
            schema,
            left_width,
            rest,
            keys,
        } = conditions;
        let (rest, mut is_kept) = (conjunction_opt(rest), vec![false; schema.fields().len()]);
        let (first, count) = match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => (0, left_width),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                (left_width, is_kept.len() - left_width)
            }
            _ => (0, is_kept.len()),
        };
        is_kept[first..first + count].copy_from_slice(&is_read[..count]);
        let is_kept = mark(is_kept, &rest);
        let in_keys = keys.iter().flat_map(|key| {
            key.equal
                .iter()
                .flat_map(|(all, _)| all)
                .chain(&key.geometry)
                .chain(&key.distance)
                .chain(&key.keywords)
        });
        let is_needed = mark(is_kept.clone(), in_keys);
        let mut input = |plan, places: std::ops::Range<usize>| {
            Input::new(
                self.input(plan, &is_needed[places.clone()])?,
                types_of(plan),
                &is_kept[places],
            )
        };
        let inputs = [
            input(&join.left, 0..left_width)?,
            input(&join.right, left_width..is_kept.len())?,
        ];

        Ok(match (index, nearest.zip(probes)) {
            (Some(index), _) => Box::new(Join::new(inputs, keys, index, rest, join.join_type)),
            (_, Some((test, side))) => rest.into_iter().fold(
                Box::new(NearestJoin::new(inputs, keys, side, &test)),
                |pairs: Node, rest| Box::new(Filter(pairs, rest)),
            ),
            _ => return not_incremental("this ST_KNN"),
        })
    }

    fn index(&mut self, join: &logical::Join, conditions: &mut Conditions) -> Result<Index> {
        let spatial = conditions.take_spatial();
        // An equality is then a keyword, which is the only one.
        let keywords = (spatial.is_some() && join.on.is_empty())
            .then(|| conditions.take_keywords())
            .flatten();
        if spatial.is_none() || !join.on.is_empty() {
            let sides = [
                join.on.iter().map(|(left, _)| left).collect_vec(),
                join.on.iter().map(|(_, right)| right).collect(),
            ];
            let [left, right] = sides.map(|side| self.expressions(side, &conditions.schema));
            let sides = [left?, right?];
            let types: Vec<_> = sides[0]
                .iter()
                .map(|key| key.data_type(conditions.schema.as_arrow()))
                .try_collect()?;
            for (keys, expressions) in conditions.keys.iter_mut().zip(sides) {
                keys.equal = Some((expressions, Codec::new(types.clone())?));
                keys.null_equals_null = join.null_equality == NullEquality::NullEqualsNull;
            }
        }
        let by = [
            (spatial.is_some(), "place"),
            (keywords.is_some(), "keywords"),
            (!join.on.is_empty(), "equality"),
        ];
        let by = by
            .into_iter()
            .filter_map(|(is_used, name)| is_used.then_some(name))
            .join(" and ");
        self.note(format_args!(
            "{} join: indexed by {}",
            join.join_type,
            if by.is_empty() { "nothing" } else { &by }
        ));
        let Some((test, first_side)) = spatial else {
            return Ok(Index::Equality(Default::default()));
        };

        conditions.set_geometries(&test.operands, first_side);
        let distance_side = test
            .distance
            .as_ref()
            .and_then(|distance| conditions.side_of(distance));
        let by_shape = if conditions.is_point(&test.operands[0]) {
            1 - first_side
        } else {
            first_side
        };
        let subscriptions = keywords
            .map(|(_, side)| side)
            .or(distance_side)
            .unwrap_or(by_shape);
        conditions.keys[distance_side.unwrap_or(subscriptions)].distance = test.distance.clone();
        let test = if subscriptions == first_side {
            test
        } else {
            test.swapped()
        };
        let rule = MatchRule::new(&test, keywords.map_or(Keywords::All, |(wanted, _)| wanted));
        let local_rows = Switches::of(self.state.config_options()).local_rows;
        let matcher = Dispatcher::new(
            Matcher::new(rule, self.state.config().target_partitions()),
            workers::of(self.state).map(|workers| (workers.couriers(), local_rows)),
        );
        Ok(Index::Spatial(Box::new(matcher), subscriptions, Vec::new()))
    }
}
