//! Expressions, as our operators take them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::create_physical_expr;
use itertools::Itertools;

use super::Planner;
use super::arithmetic::Translator;
use crate::operators::{Arithmetic, Computed, Formula};
use crate::optimizer::checked::unchecked;

/// Each part that is searched for arithmetic has its type found afresh.
const MOST_SEARCHED_PARTS: usize = 32;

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

/// Whether it computes all of its operands for every row.
fn is_eager(expression: &Expr) -> bool {
    match expression {
        Expr::BinaryExpr(binary) => !binary.op.is_logic_operator(),
        Expr::ScalarFunction(call) => unchecked(call).is_some(),
        other => matches!(other, Expr::Alias(_) | Expr::Cast(_)),
    }
}

impl Planner<'_> {
    /// `logical` and `physical` are the input's schemas. Also gives the type of the result.
    pub(super) fn formula(
        &self,
        expression: &Expr,
        logical: &DFSchema,
        physical: &Schema,
    ) -> Result<(Formula, DataType)> {
        let translator = Translator {
            planner: self,
            logical,
            physical,
        };
        let narrow = |expression: &Expr, arithmetic: Arithmetic| {
            let (general, data_type) = self.general_formula(expression, logical, physical)?;
            let is_as_planned = data_type == expression.get_type(logical)?;
            let formula = if is_as_planned {
                Formula::Narrow {
                    arithmetic: arithmetic.into(),
                    data_type: data_type.clone(),
                    general: general.into(),
                }
            } else {
                general
            };
            Result::<_>::Ok((formula, data_type))
        };
        if let Some(arithmetic) = translator.whole(expression) {
            return narrow(expression, arithmetic);
        } else if !is_eager(expression) {
            return self.general_formula(expression, logical, physical);
        }
        // Such parts of a quotient or a comparison become its inputs.
        let (mut parts, mut budget) = (Vec::new(), MOST_SEARCHED_PARTS);
        let rest = expression.clone().transform_down(|part| {
            budget = budget.saturating_sub(1);
            let Some(arithmetic) = translator.whole(&part).filter(|tree| !matches!(tree, Arithmetic::Fitted(operand, _) if matches!(**operand, Arithmetic::Input(_)))) else {
                let next = if is_eager(&part) && budget > 0 { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump };
                return Ok(Transformed::new(part, false, next));
            };
            let ((formula, data_type), name) = (narrow(&part, arithmetic)?, format!("({part})#{}", parts.len()));
            parts.push((formula, Arc::new(Field::new(&name, data_type, true))));
            Ok(Transformed::new(Column::new_unqualified(name).into(), true, TreeNodeRecursion::Jump))
        })?;
        self.computed(&rest.data, parts, logical, physical)
    }

    /// As DataFusion computes it.
    pub(super) fn general_formula(
        &self,
        expression: &Expr,
        logical: &DFSchema,
        physical: &Schema,
    ) -> Result<(Formula, DataType)> {
        self.computed(expression, Vec::new(), logical, physical)
    }

    /// The expression may also name `parts`.
    fn computed(
        &self,
        expression: &Expr,
        parts: Vec<(Formula, FieldRef)>,
        logical: &DFSchema,
        physical: &Schema,
    ) -> Result<(Formula, DataType)> {
        let column = |place: usize| Formula::Column {
            place,
            name: logical.field(place).name().clone(),
        };
        if let Some(place) = place_of(expression, logical) {
            return Ok((column(place), physical.field(place).data_type().clone()));
        }
        let read = expression
            .column_refs()
            .into_iter()
            .filter(|column| parts.iter().all(|(_, field)| *field.name() != column.name));
        let places: Vec<_> = read
            .map(|column| logical.index_of_column(column))
            .try_collect()?;
        let columns = places.into_iter().sorted().dedup().map(|place| {
            let (table, field) = logical.qualified_field(place);
            (
                column(place),
                (
                    table.cloned(),
                    Arc::new(
                        Field::clone(field)
                            .with_data_type(physical.field(place).data_type().clone())
                            .with_nullable(true),
                    ),
                ),
            )
        });
        let (inputs, fields) = columns
            .chain(
                parts
                    .into_iter()
                    .map(|(formula, field)| (formula, (None, field))),
            )
            .unzip();
        let read = DFSchema::new_with_metadata(fields, Default::default())?;
        let expression = create_physical_expr(
            expression,
            &read,
            self.all.state.execution_props(),
            &self.subqueries,
        )?;
        let data_type = expression.data_type(read.as_arrow())?;
        Ok((
            Computed::formula(inputs, read.inner().clone(), expression),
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
}
