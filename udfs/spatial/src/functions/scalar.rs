//! A function of the table as DataFusion calls it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::{Call, Definition, Parameter, Role};
use crate::SpatialType;
use crate::error::refuse;
use crate::types::{common_srid, item_type};

pub(super) static ANY_ARGUMENTS: std::sync::LazyLock<Signature> =
    std::sync::LazyLock::new(|| Signature::user_defined(Volatility::Immutable));

/// What a call's types decide. The analyzer fixes it in the plan, so that no answer depends on the
/// optimizer keeping a field's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Binding {
    form: usize,
    pub role: Role,
    /// Of every spatial argument.
    pub operands: SpatialType,
    pub result: SpatialType,
}

#[derive(Clone)]
pub(crate) struct Function {
    pub(super) definition: &'static Definition,
    /// In lower case; the first is its own.
    names: Arc<[String]>,
    pub binding: Option<Binding>,
    documentation: Arc<OnceLock<Documentation>>,
}

impl Function {
    pub(super) fn new(definition: &'static Definition) -> Self {
        let names = [&definition.name].into_iter().chain(definition.other_names);
        Self {
            definition,
            names: names.map(|name| name.to_lowercase()).collect(),
            binding: None,
            documentation: Arc::default(),
        }
    }

    pub fn of(function: &ScalarUDF) -> Option<&Self> {
        function.inner().downcast_ref()
    }

    /// The binding and the arguments, if the expression calls one of ours.
    pub fn called_by(
        expression: &Arc<dyn PhysicalExpr>,
    ) -> Option<(Binding, &[Arc<dyn PhysicalExpr>])> {
        let call = expression.downcast_ref::<ScalarFunctionExpr>()?;
        Some((Self::of(call.fun())?.binding?, call.args()))
    }

    pub fn with_binding(&self, binding: Binding) -> Self {
        Self {
            binding: Some(binding),
            ..self.clone()
        }
    }

    pub fn parameters(&self, binding: Binding) -> &'static [Parameter] {
        &self.definition.forms[binding.form].signature.parameters
    }

    /// Whether it takes one geometry, and gives a plain value that is the same in any coordinate system.
    pub fn ignores_srid(&self, binding: Binding) -> bool {
        use Parameter::*;
        let spelling_it = [
            "ST_SRID",
            "ST_AsEWKT",
            "ST_AsEWKB",
            "ST_AsHexEWKB",
            "ST_AsGeoJSON",
        ];
        let signature = &self.definition.forms[binding.form].signature;
        let operands = signature
            .parameters
            .iter()
            .filter(|operand| operand.is_spatial());
        operands.count() == 1
            && matches!(signature.result, Double | Integer | Text | Bytes | Boolean)
            && !spelling_it.contains(&self.definition.name)
    }

    /// Chooses a form and works out its types. An SRID that is not among the `constants` counts as 0.
    pub fn bind(&self, fields: &[FieldRef], constants: &[Option<&ScalarValue>]) -> Result<Binding> {
        if let Some(binding) = self.binding {
            return Ok(binding);
        }
        let Definition { name, forms, .. } = self.definition;
        let Some((place, form)) = forms
            .iter()
            .find_position(|form| form.signature.takes(fields))
        else {
            let forms = forms
                .iter()
                .map(|form| format!("{name}{}", form.signature.text));
            refuse!(
                BadCall,
                "there is no {name}({}); there is {}",
                fields.iter().map(type_name).join(", "),
                forms.format(" and ")
            );
        };
        let (parameters, mut operands, mut chosen_srid) =
            (&form.signature.parameters, SpatialType::default(), None);
        for (place, (parameter, field)) in parameters.iter().zip(fields).enumerate() {
            let constant = constants.get(place).copied().flatten();
            let found = SpatialType::of(field).or_else(|| item_type(field));
            if *parameter == Parameter::Srid {
                chosen_srid = Some(constant.and_then(integer_of).unwrap_or(0));
            } else if let Some(found) = found {
                operands = operands.common(found)?;
            } else if let (true, Some(constant)) = (
                parameter.is_spatial() || matches!(form.role, Role::Read(_)),
                constant,
            ) {
                operands.srid = common_srid(operands.srid, SpatialType::named_srid(constant))?;
            } else if let Role::Read(srid) = form.role {
                operands.srid = srid;
            }
        }
        operands.is_geography |= parameters.contains(&Parameter::Geography);
        let operands = operands.in_system(operands.srid.into())?;
        let is_geography = match form.signature.result {
            Parameter::Spatial => operands.is_geography,
            result => result == Parameter::Geography,
        };
        let result = SpatialType {
            is_geography,
            ..operands
        }
        .in_system(chosen_srid.unwrap_or(operands.srid.into()))?;
        Ok(Binding {
            form: place,
            role: form.role,
            operands,
            result,
        })
    }

    pub(super) fn call(
        &self,
        binding: Binding,
        arguments: &[ColumnarValue],
        fields: &[FieldRef],
        rows: usize,
    ) -> Result<ColumnarValue> {
        let form = &self.definition.forms[binding.form];
        let is_constant = |argument: &ColumnarValue| matches!(argument, ColumnarValue::Scalar(_));
        let all_constant = arguments.iter().all(is_constant);
        let rows = if all_constant { 1 } else { rows };
        let call = Call::new(binding, &form.signature.parameters, arguments, fields, rows)?;
        let answers = (form.kernel)(&call).map_err(|error| error.within(self.definition.name))?;
        Ok(match all_constant {
            true => super::casts::only_value(&answers)?,
            false => ColumnarValue::Array(answers),
        })
    }
}

pub(crate) fn integer_of(constant: &ScalarValue) -> Option<i64> {
    constant.cast_to(&DataType::Int64).ok()?.try_into().ok()
}

fn type_name(field: &FieldRef) -> String {
    match (SpatialType::of(field), field.data_type()) {
        (Some(found), _) if found.is_geography => "geography".to_owned(),
        (Some(_), _) => "geometry".to_owned(),
        (_, found) if found.is_integer() => "integer".to_owned(),
        (_, found) if found.is_numeric() => "double".to_owned(),
        (_, found) if found.is_string() => "text".to_owned(),
        (_, found) => found.to_string().to_lowercase(),
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.definition.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.binding) == (other.name(), other.binding)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name(), self.binding).hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.names[0]
    }

    fn aliases(&self) -> &[String] {
        &self.names[1..]
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    /// Casts only decimals, whose nearest double the host may know better than Arrow. Any other cast
    /// is left to the call, since DataFusion's would drop a geometry's tag.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let coerced = |found: &DataType| {
            if found.is_decimal() {
                DataType::Float64
            } else {
                found.clone()
            }
        };
        Ok(types.iter().map(coerced).collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let fields = types
            .iter()
            .map(|found| Arc::new(Field::new("", found.clone(), true)));
        let arguments = ReturnFieldArgs {
            arg_fields: &fields.collect_vec(),
            scalar_arguments: &[],
        };
        Ok(self.return_field_from_args(arguments)?.data_type().clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let binding = self.bind(arguments.arg_fields, arguments.scalar_arguments)?;
        Ok(self.definition.forms[binding.form]
            .signature
            .result
            .result_field(binding.result))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constants = call.args.iter().map(|argument| match argument {
            ColumnarValue::Scalar(constant) => Some(constant),
            ColumnarValue::Array(_) => None,
        });
        let binding = self.bind(&call.arg_fields, &constants.collect_vec())?;
        self.call(binding, &call.args, &call.arg_fields, call.number_rows)
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(
            self.documentation
                .get_or_init(|| self.definition.documentation()),
        )
    }
}
