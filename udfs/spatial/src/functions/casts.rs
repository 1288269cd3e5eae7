//! The functions that planning puts in, to give values a spatial type or to take it off.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::scalar::ScalarValue;

use super::scalar::ANY_ARGUMENTS;
use crate::SpatialType;
use crate::index::Bounds;

/// The boilerplate of a function that takes any one value as it is.
macro_rules! takes_anything {
    ($name:expr) => {
        fn name(&self) -> &str {
            $name
        }

        fn signature(&self) -> &Signature {
            &ANY_ARGUMENTS
        }

        fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
            Ok(types.to_vec())
        }

        fn return_type(&self, _: &[DataType]) -> Result<DataType> {
            datafusion::common::internal_err!("the type comes with its field")
        }
    };
}

fn map_value(
    value: &ColumnarValue,
    change: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    Ok(match value {
        ColumnarValue::Array(array) => ColumnarValue::Array(change(array)?),
        ColumnarValue::Scalar(constant) => only_value(&change(&constant.to_array()?)?)?,
    })
}

/// The constant in an array of one. DataFusion's own way drops the tags inside a list.
pub(super) fn only_value(array: &ArrayRef) -> Result<ColumnarValue> {
    Ok(ColumnarValue::Scalar(match array.as_list_opt() {
        Some(list) => ScalarValue::List(Arc::new(list.clone())),
        None => ScalarValue::try_from_array(array, 0)?,
    }))
}

/// A cast, which checks every value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Convert {
    pub to: SpatialType,
    pub or_null: bool,
    /// Whether any SRID in the values is of no account to what follows, such as ST_SetSRID or ST_X.
    pub ignores_srid: bool,
}

impl ScalarUDFImpl for Convert {
    takes_anything!("spatial_cast");

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(self.to.field("")))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        map_value(&call.args[0], |values| {
            let from = &call.arg_fields[0];
            Ok(match self.ignores_srid {
                true => self.to.convert(values, from, self.or_null)?.0,
                false => self.to.convert_in_plan(values, from, self.or_null)?,
            })
        })
    }
}

/// Gives values a field that differs from theirs only in its tags.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Retag(arrow_schema::FieldRef);

impl Retag {
    pub fn call(field: Field, value: Expr) -> Expr {
        ScalarUDF::from(Self(Arc::new(field.with_name("").with_nullable(true)))).call(vec![value])
    }
}

impl ScalarUDFImpl for Retag {
    takes_anything!("spatial_tag");

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(self.0.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        fn retyped(data: ArrayData, to: &DataType) -> Result<ArrayData> {
            let fields = match (data.data_type(), to) {
                (from, to) if from == to => return Ok(data),
                (DataType::List(_), DataType::List(item)) => std::slice::from_ref(item),
                (DataType::Struct(_), DataType::Struct(fields)) => fields,
                _ => return Ok(arrow::compute::cast(&make_array(data), to)?.to_data()),
            };
            let children = data
                .child_data()
                .iter()
                .zip(fields)
                .map(|(child, field)| retyped(child.clone(), field.data_type()));
            let children = children.collect::<Result<_>>()?;
            Ok(data
                .into_builder()
                .data_type(to.clone())
                .child_data(children)
                .build()?)
        }
        map_value(&call.args[0], |values| {
            Ok(make_array(retyped(values.to_data(), self.0.data_type())?))
        })
    }
}

/// Hides a cell's tag while DataFusion plans VALUES, which wants the same tag in every row. Text
/// comes with another cell of its column, and poses as bytes if that is spatial.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Untag;

impl Untag {
    pub const NAME: &str = "spatial_untag";
}

impl ScalarUDFImpl for Untag {
    takes_anything!(Self::NAME);

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let spatial = call
            .arg_fields
            .iter()
            .find(|field| SpatialType::of(field).is_some());
        let data_type = spatial
            .or(call.arg_fields.first())
            .map_or(&DataType::Null, |field| field.data_type());
        Ok(Arc::new(Field::new("", data_type.clone(), true)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        datafusion::common::plan_err!("{} is only for planning VALUES", Self::NAME)
    }
}

/// Tells a scan that only rows whose boxes meet this one are wanted. It is true of every row, since
/// whoever offers it tests the rows anyway.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct BoxHint {
    corners: [u64; 6],
    pub on_earth: bool,
}

impl BoxHint {
    pub fn new(window: Bounds<3>, on_earth: bool) -> Self {
        Self {
            corners: window.to_bits(),
            on_earth,
        }
    }

    pub fn window(&self) -> Bounds<3> {
        Bounds::from_bits(self.corners)
    }
}

impl ScalarUDFImpl for BoxHint {
    takes_anything!("spatial_box_hint");

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new("", DataType::Boolean, false)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(true.into()))
    }
}
