//! Any aggregate as two: one that gives its state as a struct, and one that merges such states and gives its value.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator,
    Signature, Volatility, ident,
};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

#[derive(Clone, Debug)]
pub(in crate::cluster) struct Phased {
    pub is_final: bool,
    /// The aggregate, called on constants and on the columns of `arguments`.
    pub call: Expr,
    pub arguments: SchemaRef,
    whole: Arc<AggregateFunctionExpr>,
    state: Fields,
    name: String,
    signature: Signature,
}

impl Phased {
    pub fn new(is_final: bool, call: Expr, arguments: SchemaRef) -> Result<Self> {
        let (schema, properties, subqueries) = (
            DFSchema::try_from(arguments.clone())?,
            ExecutionProps::new(),
            PhysicalPlanningContext::default(),
        );
        let whole =
            LoweredAggregateBuilder::new(&call, &schema, &arguments, &properties, &subqueries)
                .build()?
                .aggregate;
        let state = whole
            .state_fields()?
            .into_iter()
            .enumerate()
            .map(|(place, field)| Field::new(place.to_string(), field.data_type().clone(), true));
        Ok(Self {
            name: format!(
                "{}_{}",
                if is_final { "final" } else { "partial" },
                whole.fun().name()
            ),
            signature: Signature::variadic_any(Volatility::Immutable),
            state: state.collect(),
            is_final,
            call,
            arguments,
            whole,
        })
    }

    /// The two calls for one on `input`. The second reads the column `state`.
    pub fn calls(call: &AggregateFunction, input: &DFSchema, state: &str) -> Result<[Expr; 2]> {
        let (mut bare, mut fields) = (call.clone(), Vec::new());
        bare.params.filter = None;
        for (place, argument) in bare.params.args.iter_mut().enumerate() {
            fields.push(
                argument
                    .to_field(input)?
                    .1
                    .as_ref()
                    .clone()
                    .with_name(place.to_string())
                    .with_nullable(true),
            );
            if argument.as_literal().is_none() {
                *argument = ident(place.to_string());
            }
        }
        let arguments = Arc::new(Schema::new(fields));
        let phase = |is_final, values, filter| {
            let function = AggregateUDF::from(Self::new(
                is_final,
                Expr::AggregateFunction(bare.clone()),
                arguments.clone(),
            )?);
            Result::<_>::Ok(Expr::AggregateFunction(AggregateFunction::new_udf(
                Arc::new(function),
                values,
                false,
                filter,
                Vec::new(),
                None,
            )))
        };
        Ok([
            phase(false, call.params.args.clone(), call.params.filter.clone())?,
            phase(true, vec![ident(state)], None)?,
        ])
    }

    fn packed(&self, state: Vec<ArrayRef>) -> Result<StructArray> {
        Ok(StructArray::try_new(
            self.state.clone(),
            typed(&state, &self.state)?,
            None,
        )?)
    }
}

/// An operator may give another kind of text or list than the plan says, and an accumulator takes only its own.
fn typed(columns: &[ArrayRef], fields: &Fields) -> Result<Vec<ArrayRef>> {
    let typed =
        |(column, field): (&ArrayRef, &FieldRef)| match column.data_type() == field.data_type() {
            true => Ok(column.clone()),
            false => cast(column, field.data_type()),
        };
    Ok(columns.iter().zip(fields).map(typed).try_collect()?)
}

impl PartialEq for Phased {
    fn eq(&self, other: &Self) -> bool {
        (self.is_final, &self.call, &self.arguments)
            == (other.is_final, &other.call, &other.arguments)
    }
}

impl Eq for Phased {}

impl Hash for Phased {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.is_final, &self.call).hash(state);
    }
}

impl AggregateUDFImpl for Phased {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.return_field(&[])?.data_type().clone())
    }

    fn return_field(&self, _: &[FieldRef]) -> Result<FieldRef> {
        Ok(match self.is_final {
            true => self.whole.field(),
            false => Arc::new(Field::new_struct(self.name(), self.state.clone(), true)),
        })
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let named = |field: &FieldRef| {
            Arc::new(
                field
                    .as_ref()
                    .clone()
                    .with_name(format_state_name(call.name, field.name())),
            )
        };
        Ok(self.state.iter().map(named).collect())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Phase(
            self.clone().into(),
            self.whole.create_accumulator()?,
        )))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        self.whole.groups_accumulator_supported()
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Phase(
            self.clone().into(),
            self.whole.create_groups_accumulator()?,
        )))
    }
}

#[derive(Debug)]
struct Phase<A>(Box<Phased>, A);

impl Accumulator for Phase<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        match self.0.is_final {
            true => self.1.merge_batch(values[0].as_struct().columns()),
            false => self
                .1
                .update_batch(&typed(values, self.0.arguments.fields())?),
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.0.is_final {
            return self.1.evaluate();
        }
        let state = self
            .1
            .state()?
            .iter()
            .map(ScalarValue::to_array)
            .try_collect()?;
        Ok(ScalarValue::Struct(Arc::new(self.0.packed(state)?)))
    }

    fn size(&self) -> usize {
        self.1.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.1.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.1.merge_batch(states)
    }
}

impl GroupsAccumulator for Phase<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        match self.0.is_final {
            true => self
                .1
                .merge_batch(values[0].as_struct().columns(), groups, count),
            false => self.1.update_batch(
                &typed(values, self.0.arguments.fields())?,
                groups,
                filter,
                count,
            ),
        }
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        match self.0.is_final {
            true => self.1.evaluate(emit),
            false => Ok(Arc::new(self.0.packed(self.1.state(emit)?)?)),
        }
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.1.state(emit)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.1.merge_batch(states, groups, count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        match self.0.is_final {
            true => Ok(values[0].as_struct().columns().to_vec()),
            false => self
                .1
                .convert_to_state(&typed(values, self.0.arguments.fields())?, filter),
        }
    }

    fn size(&self) -> usize {
        self.1.size()
    }
}
