//! Aggregates. `ST_Extent` keeps a box. The others are `array_agg`, which brings `ORDER BY`, `DISTINCT`
//! and spilling, followed by the scalar function of the same name.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Documentation, EmitTo,
    GroupsAccumulator, Signature,
};
use datafusion::scalar::ScalarValue;

use super::derive::add_envelope;
use super::scalar::ANY_ARGUMENTS;
use super::{Definition, Function, Parameter, function, scalar};
use crate::SpatialType;
use crate::encoding::wkb;
use crate::error::refuse;
use crate::geometry::Geometry;
use crate::index::Rect;
use crate::relation::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Aggregate {
    Extent,
    Union,
    Collect,
    MakeLine,
}

const ALL: [Aggregate; 4] = [
    Aggregate::Extent,
    Aggregate::Union,
    Aggregate::Collect,
    Aggregate::MakeLine,
];

pub(crate) fn aggregates() -> impl Iterator<Item = Arc<AggregateUDF>> {
    ALL.into_iter().map(|aggregate| Arc::new(aggregate.into()))
}

pub(super) fn definitions() -> Vec<Definition> {
    let all = [
        function("ST_Extent", "The bounding box of all the geometries.")
            .unlike_postgis("It is a geometry, as from `ST_Envelope`, and not a `box2d`."),
        function(
            "ST_Union_Agg",
            "`ST_Union` of all the geometries. In terrane it is also `ST_Union(g)`.",
        ),
        function(
            "ST_Collect_Agg",
            "`ST_Collect` of all the geometries, which `ORDER BY` orders. In terrane it is also `ST_Collect(g)`.",
        ),
        function(
            "ST_MakeLine_Agg",
            "`ST_MakeLine` of all the geometries, which `ORDER BY` orders. In terrane it is also `ST_MakeLine(g)`.",
        ),
    ];
    all.map(|definition| definition.described_as("(geometry) → geometry"))
        .into()
}

impl Aggregate {
    /// The one that a scalar function's name means when it has a single argument.
    pub fn hidden_by(scalar: &str) -> Option<Self> {
        ALL.into_iter().find(|aggregate| {
            aggregate
                .scalar_name()
                .is_some_and(|name| name.eq_ignore_ascii_case(scalar))
        })
    }

    fn scalar_name(&self) -> Option<&str> {
        self.name().strip_suffix("_agg")
    }

    fn finish(self, lists: ArrayRef) -> Result<ArrayRef> {
        let function = scalar(self.scalar_name().expect("it gathers a list"));
        let function = Function::of(function).expect("it is ours");
        let (fields, rows) = (
            [Arc::new(Field::new("", lists.data_type().clone(), true))],
            lists.len(),
        );
        function
            .call(
                function.bind(&fields, &[])?,
                &[ColumnarValue::Array(lists)],
                &fields,
                rows,
            )?
            .into_array(rows)
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        [
            "st_extent",
            "st_union_agg",
            "st_collect_agg",
            "st_makeline_agg",
        ][*self as usize]
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Binary)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        match fields {
            [field] if Parameter::Geometry.takes(field) => {
                let srid = SpatialType::of(field).map_or(0, |found| found.srid);
                Ok(Arc::new(SpatialType::geometry(srid).field(self.name())))
            }
            _ => refuse!(
                BadCall,
                "the aggregate {} takes one geometry; cast a geography with ::geometry",
                self.name()
            ),
        }
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        match self {
            Self::Extent => Ok(vec![Arc::new(Field::new(
                format!("{}[box]", arguments.name),
                DataType::Binary,
                true,
            ))]),
            _ => array_agg_udaf().state_fields(arguments),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self {
            Self::Extent => AggregateOrderSensitivity::Insensitive,
            _ => AggregateOrderSensitivity::SoftRequirement,
        }
    }

    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self {
            Self::Extent => Box::new(Extent(Rect::EMPTY)),
            _ => Box::new(Gathering(*self, array_agg_udaf().accumulator(arguments)?)),
        })
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        *self != Self::Extent && array_agg_udaf().groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Gathering(
            *self,
            array_agg_udaf().create_groups_accumulator(arguments)?,
        )))
    }

    fn documentation(&self) -> Option<&Documentation> {
        static ALL: std::sync::LazyLock<Vec<Documentation>> = std::sync::LazyLock::new(|| {
            definitions()
                .iter()
                .map(Definition::documentation)
                .collect()
        });
        ALL.get(*self as usize)
    }
}

#[derive(Debug)]
struct Extent(Rect);

impl Accumulator for Extent {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut slot = Slot::default();
        for value in values[0].as_binary::<i32>().iter().flatten() {
            self.0 = self.0.union(&slot.load(value)?.bounds());
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Binary((!self.0.is_empty()).then(|| {
            let (mut envelope, mut bytes) = (Geometry::default(), Vec::new());
            add_envelope(self.0, &mut envelope);
            wkb::write(envelope.shape(), &mut bytes);
            bytes
        })))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// One of `array_agg`'s accumulators, whose lists are turned into geometries at the end.
#[derive(Debug)]
struct Gathering<T>(Aggregate, T);

impl Accumulator for Gathering<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.1.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.1.merge_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.1.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.1.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.1.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.finish(self.1.evaluate()?.to_array()?)?, 0)
    }

    fn size(&self) -> usize {
        self.1.size()
    }
}

impl GroupsAccumulator for Gathering<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.1.update_batch(values, groups, filter, count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.1.merge_batch(states, groups, count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.1.convert_to_state(values, filter)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        self.1.state(groups)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        self.0.finish(self.1.evaluate(groups)?)
    }

    fn size(&self) -> usize {
        self.1.size()
    }
}
