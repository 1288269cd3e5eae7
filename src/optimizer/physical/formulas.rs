//! Expressions and conditions, as our operators take them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_expr::create_physical_expr;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::Planner;
use crate::lazy::is_integral;
use crate::operators::{Condition, Formula, Term};

pub(super) fn place_of(expression: &Expr, schema: &DFSchema) -> Option<usize> {
    match expression {
        Expr::Alias(alias) => place_of(&alias.expr, schema),
        _ => schema.maybe_index_of_column(expression.try_as_col()?),
    }
}

/// The logical schema with the types that the operators really give. Any column may have NULLs.
pub(super) fn named_as(logical: &DFSchema, types: Vec<DataType>) -> SchemaRef {
    let fields = logical
        .fields()
        .iter()
        .zip(types)
        .map(
            |(field, data_type)| match field.is_nullable() && *field.data_type() == data_type {
                true => field.clone(),
                false => Arc::new(
                    Field::clone(field)
                        .with_data_type(data_type)
                        .with_nullable(true),
                ),
            },
        );
    Arc::new(Schema::new_with_metadata(
        fields.collect_vec(),
        logical.metadata().clone(),
    ))
}

pub(super) fn types_of(schema: &Schema) -> Vec<DataType> {
    schema
        .fields()
        .iter()
        .map(|field| field.data_type().clone())
        .collect()
}

/// The column that a term compares with a whole number, and the least and the greatest value that pass.
pub(super) fn range_of(term: &Expr, schema: &DFSchema) -> Option<(usize, i64, i64)> {
    let Expr::BinaryExpr(comparison) = term else {
        return None;
    };
    let (place, value) = (
        place_of(&comparison.left, schema)?,
        comparison.right.as_literal()?,
    );
    let number = match *value {
        _ if value.data_type() != *schema.field(place).data_type() => return None,
        ScalarValue::Int32(number) | ScalarValue::Date32(number) => number?.into(),
        ScalarValue::Int64(number) | ScalarValue::TimestampMicrosecond(number, _) => number?,
        ScalarValue::UInt64(number) => number?.try_into().ok()?,
        ScalarValue::Decimal128(number, ..) => number?.try_into().ok()?,
        _ => return None,
    };
    Some(match comparison.op {
        Operator::Eq => (place, number, number),
        Operator::Lt => (place, i64::MIN, number.checked_sub(1)?),
        Operator::LtEq => (place, i64::MIN, number),
        Operator::Gt => (place, number.checked_add(1)?, i64::MAX),
        Operator::GtEq => (place, number, i64::MAX),
        _ => return None,
    })
}

impl Planner<'_> {
    /// `logical` and `physical` are the input's schemas. Also gives the type of the result.
    pub(super) fn formula(
        &self,
        expression: &Expr,
        logical: &DFSchema,
        physical: &Schema,
    ) -> Result<(Formula, DataType)> {
        if let Some(place) = place_of(expression, logical) {
            let field = physical.field(place);
            return Ok((
                Formula::Column {
                    place,
                    name: logical.field(place).name().clone(),
                },
                field.data_type().clone(),
            ));
        }
        let places: Vec<_> = expression
            .column_refs()
            .into_iter()
            .map(|column| logical.index_of_column(column))
            .try_collect()?;
        let places = places.into_iter().sorted().dedup().collect_vec();
        let fields = places.iter().map(|&place| {
            let (table, field) = logical.qualified_field(place);
            (
                table.cloned(),
                Arc::new(
                    Field::clone(field)
                        .with_data_type(physical.field(place).data_type().clone())
                        .with_nullable(true),
                ),
            )
        });
        let read = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
        let expression = create_physical_expr(
            expression,
            &read,
            self.all.state.execution_props(),
            &self.subqueries,
        )?;
        let data_type = expression.data_type(read.as_arrow())?;
        Ok((
            Formula::Computed {
                places,
                schema: read.inner().clone(),
                expression,
            },
            data_type,
        ))
    }

    pub(super) fn formulas<'e>(
        &self,
        expressions: impl IntoIterator<Item = &'e Expr>,
        logical: &DFSchema,
        physical: &Schema,
    ) -> Result<(Vec<Formula>, Vec<DataType>)> {
        expressions
            .into_iter()
            .map(|expression| self.formula(expression, logical, physical))
            .collect()
    }

    /// Ranges come first: they are quickest, and cannot fail.
    pub(super) fn condition(
        &self,
        predicate: &Expr,
        logical: &DFSchema,
        physical: &Schema,
    ) -> Result<Condition> {
        let (mut ranges, mut others) = (Vec::<(usize, i64, i64)>::new(), Vec::new());
        for term in split_conjunction(predicate) {
            match range_of(term, logical)
                .filter(|&(place, ..)| is_integral(physical.field(place).data_type()))
            {
                None => others.push(Term::Other(self.formula(term, logical, physical)?.0)),
                Some((place, least, most)) => {
                    match ranges.iter_mut().find(|range| range.0 == place) {
                        Some(range) => *range = (place, range.1.max(least), range.2.min(most)),
                        None => ranges.push((place, least, most)),
                    }
                }
            }
        }
        let ranges = ranges.into_iter().map(|(place, least, most)| Term::Within {
            place,
            name: logical.field(place).name().clone(),
            least,
            most,
        });
        Ok(Condition(ranges.chain(others).collect()))
    }
}
