//! Gives every spatial expression its type. DataFusion keeps a field's tag through columns and our own
//! functions, and drops it elsewhere; its casts would copy text as bytes.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{ScalarFunction, WindowFunctionDefinition};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Operator, ScalarUDF, TryCast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use itertools::Itertools;

use crate::column::is_bytes;
use crate::error::refuse;
use crate::functions::casts::{Convert, Retag};
use crate::functions::{Aggregate, ClusterDbscan, Function, Parameter, Role, scalar};
use crate::types::{item_type, list_of};
use crate::{SpatialType, holds_spatial};

/// Does to one expression what [`crate::SpatialAnalyzer`] does to those of a plan.
pub fn analyze_expression(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expression
        .transform_up(|part| Typing(schema).rewrite(part).map(Transformed::yes))?
        .data)
}

/// Whether the expression itself, apart from its operands, has to do with spatial types.
pub(super) fn is_spatial(expression: &Expr) -> bool {
    match expression {
        Expr::ScalarFunction(call) => {
            call.name().starts_with("spatial_") || Function::of(&call.func).is_some()
        }
        Expr::AggregateFunction(call) => call.func.inner().downcast_ref::<Aggregate>().is_some(),
        Expr::WindowFunction(call) => call.fun.name().starts_with("st_"),
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            holds_spatial(field)
        }
        _ => false,
    }
}

/// The field for a result of DataFusion's that is made of values of this type.
pub(super) fn tagged(result: &DataType, spatial: SpatialType) -> Option<Field> {
    match result {
        DataType::List(item) => Some(list_of(tagged(item.data_type(), spatial)?).as_ref().clone()),
        _ => result.is_binary().then(|| spatial.field("")),
    }
}

/// The type of a field's values, or of the items of its lists.
pub(super) fn innermost_type(field: &Field) -> Option<SpatialType> {
    match field.data_type() {
        DataType::List(item) => SpatialType::of(field).or_else(|| innermost_type(item)),
        _ => SpatialType::of(field),
    }
}

/// The columns that expressions can name.
#[derive(Clone, Copy)]
pub(super) struct Typing<'a>(pub &'a DFSchema);

impl Typing<'_> {
    /// An expression that has no type yet is left for coercion to settle or refuse.
    pub fn field(self, expression: &Expr) -> FieldRef {
        expression.to_field(self.0).map_or_else(
            |_| Arc::new(Field::new("", DataType::Null, true)),
            |(_, field)| field,
        )
    }

    /// Its operands have been rewritten.
    pub fn rewrite(self, mut expression: Expr) -> Result<Expr> {
        let or_null = matches!(expression, Expr::TryCast(_));
        match &mut expression {
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                let from = self.field(expr);
                match (SpatialType::of(field), SpatialType::of(&from)) {
                    (Some(to), _) => return self.cast(std::mem::take(expr), to, or_null),
                    (_, Some(_)) if field.data_type().is_string() => {
                        **expr = self.call("st_ashexewkb", std::mem::take(expr))?
                    }
                    (_, Some(_)) if field.data_type().is_binary() => {
                        **expr = self.call("st_asewkb", std::mem::take(expr))?
                    }
                    _ => {}
                }
            }
            Expr::ScalarFunction(call) => match Function::of(&call.func).cloned() {
                Some(function) => self.bind(&function, call)?,
                None if call.name().starts_with("spatial_") => {}
                None => return self.through_function(expression),
            },
            Expr::Case(case) => {
                let (tests, mut results): (Vec<_>, Vec<_>) = case
                    .when_then_expr
                    .iter_mut()
                    .map(|(when, then)| (&mut **when, &mut **then))
                    .unzip();
                results.extend(case.else_expr.as_deref_mut());
                if let Some(operand) = case.expr.as_deref_mut() {
                    self.unify(tests.into_iter().chain([operand]).collect())?;
                }
                if let Some(common) = self.unify(results)? {
                    return Ok(Retag::call(common.field(""), expression));
                }
            }
            Expr::BinaryExpr(both) if both.op == Operator::StringConcat => {
                self.make_texts([&mut *both.left, &mut both.right])?
            }
            Expr::Like(like) => self.make_texts([&mut *like.expr, &mut like.pattern])?,
            Expr::BinaryExpr(both)
                if matches!(
                    both.op,
                    Operator::Eq
                        | Operator::NotEq
                        | Operator::IsDistinctFrom
                        | Operator::IsNotDistinctFrom
                ) =>
            {
                self.unify(vec![&mut both.left, &mut both.right])?;
            }
            Expr::InList(list) if SpatialType::of(&self.field(&list.expr)).is_some() => {
                self.unify(
                    [&mut *list.expr]
                        .into_iter()
                        .chain(&mut list.list)
                        .collect(),
                )?;
            }
            Expr::AggregateFunction(call)
                if call.func.inner().downcast_ref::<Aggregate>().is_some() =>
            {
                self.make_geometry(call.params.args.first_mut())?
            }
            Expr::WindowFunction(call) => {
                let is_ours = match &call.fun {
                    WindowFunctionDefinition::AggregateUDF(function) => {
                        function.inner().downcast_ref::<Aggregate>().is_some()
                    }
                    WindowFunctionDefinition::WindowUDF(function) => {
                        function.inner().downcast_ref::<ClusterDbscan>().is_some()
                    }
                };
                match &mut call.params.args[..] {
                    arguments if is_ours => self.make_geometry(arguments.first_mut())?,
                    [value, _, default] => drop(self.unify(vec![value, default])?),
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(expression)
    }

    fn call(self, function: &str, argument: Expr) -> Result<Expr> {
        self.rewrite(scalar(function).call(vec![argument]))
    }

    fn make_texts<'e>(self, values: impl IntoIterator<Item = &'e mut Expr>) -> Result<()> {
        for value in values {
            if SpatialType::of(&self.field(value)).is_some() {
                *value = self.call("st_ashexewkb", std::mem::take(value))?;
            }
        }
        Ok(())
    }

    fn make_geometry(self, argument: Option<&mut Expr>) -> Result<()> {
        if let Some(argument) =
            argument.filter(|argument| Parameter::Geometry.takes(&self.field(argument)))
        {
            *argument = self.cast(std::mem::take(argument), SpatialType::geometry(0), false)?;
        }
        Ok(())
    }

    /// The type that a value has, or that it has once it is read.
    fn type_of(self, value: &Expr) -> SpatialType {
        let named = || SpatialType::geometry(value.as_literal().map_or(0, SpatialType::named_srid));
        SpatialType::of(&self.field(value)).unwrap_or_else(named)
    }

    /// A type with no SRID takes the value's.
    pub fn cast(self, value: Expr, mut to: SpatialType, or_null: bool) -> Result<Expr> {
        let (field, from) = (self.field(&value), self.type_of(&value));
        if !SpatialType::can_convert(&field) {
            refuse!(
                BadCall,
                "a value of type {} cannot become a {to}",
                field.data_type()
            );
        }
        // A plain `::geography` has 4326 only for want of another.
        if from.srid != 0 && (to.srid == 0 || to.is_geography && to.subtype.is_none()) {
            to = to.in_system(from.srid.into())?;
        }
        to.common(from)?;
        let is_wkb = SpatialType::of(&field).is_some() && *field.data_type() == DataType::Binary;
        let needs_checks = !is_wkb
            || to.is_geography && !from.is_geography
            || to.subtype.is_some() && to.subtype != from.subtype;
        Ok(match needs_checks {
            true => ScalarUDF::from(Convert {
                to,
                or_null,
                ignores_srid: false,
            })
            .call(vec![value]),
            false if (from.is_geography, from.srid) == (to.is_geography, to.srid) => value,
            false => Retag::call(to.field(""), value),
        })
    }

    /// Unlike [`Self::cast`], never leaves a narrower type.
    pub fn cast_exactly(self, value: Expr, to: SpatialType) -> Result<Expr> {
        Ok(Retag::call(to.field(""), self.cast(value, to, false)?))
    }

    /// If any of the values is spatial, gives them all one type, and returns that.
    pub fn unify(self, values: Vec<&mut Expr>) -> Result<Option<SpatialType>> {
        let Some(mut common) = values
            .iter()
            .find_map(|value| SpatialType::of(&self.field(value)))
        else {
            return Ok(None);
        };
        for value in values
            .iter()
            .filter(|value| !matches!(value, Expr::Literal(constant, _) if constant.is_null()))
        {
            common = common.common(self.type_of(value))?;
        }
        for value in values {
            *value = self.cast(std::mem::take(value), common, false)?;
        }
        Ok(Some(common))
    }

    fn bind(self, function: &Function, call: &mut ScalarFunction) -> Result<()> {
        if function.binding.is_some() {
            return Ok(());
        }
        let bind = |arguments: &[Expr]| {
            let fields = arguments
                .iter()
                .map(|argument| self.field(argument))
                .collect_vec();
            function.bind(
                &fields,
                &arguments.iter().map(Expr::as_literal).collect_vec(),
            )
        };
        let parameters = function.parameters(bind(&call.args)?);
        for (argument, _) in call
            .args
            .iter_mut()
            .zip(parameters)
            .filter(|(_, parameter)| **parameter == Parameter::Srid)
        {
            *argument = self.constant_srid(std::mem::take(argument), function)?;
        }
        let binding = bind(&call.args)?;
        for (argument, _) in call
            .args
            .iter_mut()
            .zip(parameters)
            .filter(|(_, parameter)| parameter.is_spatial())
        {
            // The binding has the SRID, so a column that only lacks that can stay a bare column.
            let own = self.type_of(argument).srid;
            let srid = if SpatialType::of(&self.field(argument)).is_some()
                && !binding.operands.is_geography
            {
                own
            } else {
                binding.operands.srid
            };
            *argument = self.cast(
                std::mem::take(argument),
                SpatialType {
                    srid,
                    ..binding.operands
                },
                false,
            )?;
        }
        let is_cast = |value: &Expr| matches!(value, Expr::ScalarFunction(cast) if cast.func.inner().is::<Convert>());
        if call.name() == "st_setsrid"
            || function.ignores_srid(binding) && call.args.first().is_some_and(is_cast)
        {
            let_any_srid_pass(&mut call.args[0]);
        }
        call.func = Arc::new(function.with_binding(binding).into());
        Ok(())
    }

    fn constant_srid(self, srid: Expr, function: &Function) -> Result<Expr> {
        let srid = srid.transform_up(|part| {
            let binding = if let Expr::ScalarFunction(call) = &part {
                Function::of(&call.func).and_then(|called| called.binding)
            } else {
                None
            };
            Ok(binding
                .filter(|binding| binding.role == Role::Srid)
                .map_or(Transformed::no(part), |binding| {
                    Transformed::yes(lit(binding.operands.srid))
                }))
        });
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder()
                .with_schema(Arc::new(self.0.clone()))
                .build(),
        );
        match simplifier.simplify(simplifier.coerce(srid?.data, self.0)?)? {
            constant @ Expr::Literal(..) => Ok(constant),
            _ => refuse!(
                BadCall,
                "{function:?}: the SRID must be a constant, since it belongs to the column"
            ),
        }
    }

    /// One of DataFusion's functions, which may pass geometries on, alone or in lists and structs.
    fn through_function(self, mut expression: Expr) -> Result<Expr> {
        let Expr::ScalarFunction(ScalarFunction { func, args }) = &mut expression else {
            return Ok(expression);
        };
        let fields = args
            .iter()
            .map(|argument| self.field(argument))
            .collect_vec();
        if !fields.iter().any(|field| holds_spatial(field)) {
            return Ok(expression);
        }
        let name = func.name().to_owned();
        let common = match name.as_str() {
            "struct" | "named_struct" | "get_field" => {
                return Ok(self.through_struct(expression, &fields));
            }
            "concat" | "concat_ws" => self.make_texts(args.iter_mut()).map(|()| None)?,
            "map" => refuse!(
                BadCall,
                "a map cannot hold geometries; use a list of structs"
            ),
            "coalesce" | "nullif" | "nvl" | "greatest" | "least" | "make_array"
                if fields.iter().all(|field| item_type(field).is_none()) =>
            {
                self.unify(args.iter_mut().collect())?
            }
            _ if name.starts_with("array_")
                || matches!(&*name, "flatten" | "coalesce" | "nvl" | "make_array") =>
            {
                let mut all = fields.iter().filter_map(|field| innermost_type(field));
                all.next()
                    .map(|first| all.try_fold(first, SpatialType::common))
                    .transpose()?
            }
            _ => None,
        };
        let Some(common) = common else {
            return Ok(expression);
        };
        // Its lists must be of plain bytes, since it may build its result's type anew.
        for (argument, field) in args
            .iter_mut()
            .zip(&fields)
            .filter(|(_, field)| item_type(field).is_some())
        {
            let DataType::List(item) = field.data_type() else {
                continue;
            };
            let plain = list_of(Field::new("", item.data_type().clone(), true));
            *argument = Retag::call(plain.as_ref().clone(), std::mem::take(argument));
        }
        Ok(match tagged(self.field(&expression).data_type(), common) {
            Some(field) => Retag::call(field, expression),
            None => expression,
        })
    }

    fn through_struct(self, expression: Expr, arguments: &[FieldRef]) -> Expr {
        let (Expr::ScalarFunction(call), result) = (&expression, self.field(&expression)) else {
            return expression;
        };
        let wanted = match (call.name(), result.data_type()) {
            ("get_field", _) => {
                call.args[1..]
                    .iter()
                    .try_fold(arguments[0].as_ref().clone(), |outer, name| {
                        match outer.data_type() {
                            DataType::Struct(fields) => Some(
                                fields
                                    .find(name.as_literal()?.try_as_str()??)?
                                    .1
                                    .as_ref()
                                    .clone(),
                            ),
                            _ => None,
                        }
                    })
            }
            (name, DataType::Struct(fields)) => {
                let stride = if name == "struct" { 1 } else { 2 };
                let values = arguments.iter().skip(stride - 1).step_by(stride);
                let fields = fields.iter().zip(values).map(|(field, value)| {
                    field
                        .as_ref()
                        .clone()
                        .with_metadata(value.metadata().clone())
                });
                Some(Field::new_struct("", fields.collect_vec(), true))
            }
            _ => None,
        };
        match wanted.filter(|wanted| {
            holds_spatial(wanted)
                && (is_bytes(wanted.data_type()) || wanted.data_type().is_nested())
        }) {
            Some(wanted) => Retag::call(wanted, expression),
            None => expression,
        }
    }
}

/// If the value is read from text or bytes with no SRID of its own, lets those name any.
fn let_any_srid_pass(value: &mut Expr) {
    let call = match value {
        // A function that is called by its other name has that as an alias.
        Expr::Alias(alias) => return let_any_srid_pass(&mut alias.expr),
        Expr::ScalarFunction(call) => call,
        _ => return,
    };
    let reading = Function::of(&call.func).and_then(|function| function.binding);
    let reading = reading.filter(|binding| matches!(binding.role, Role::Read(_)));
    let (to, or_null) = match (call.func.inner().downcast_ref::<Convert>(), reading) {
        (Some(cast), _) => (cast.to, cast.or_null),
        (_, Some(binding)) => (binding.result, false),
        _ => return,
    };
    if to.srid == 0 && call.args.len() == 1 {
        call.func = Arc::new(
            Convert {
                to,
                or_null,
                ignores_srid: true,
            }
            .into(),
        );
    }
}
