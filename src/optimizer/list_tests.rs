//! `array_has_all` and `array_has_any`, with NULL for a NULL list whatever the rest of the batch holds.
//! DataFusion forgets the NULLs when every second list in a batch is empty.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct NullIfAListIs(Arc<ScalarUDF>);

/// Replaces the function if it is one of the two.
pub(super) fn mend(function: &mut Arc<ScalarUDF>) {
    if matches!(function.name(), "array_has_all" | "array_has_any")
        && !function.inner().is::<NullIfAListIs>()
    {
        *function = Arc::new(NullIfAListIs(function.clone()).into());
    }
}

impl ScalarUDFImpl for NullIfAListIs {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (rows, mut nulls) = (call.number_rows, None);
        for list in &call.args {
            let own = match list {
                ColumnarValue::Array(lists) => lists.logical_nulls(),
                ColumnarValue::Scalar(list) => list.is_null().then(|| NullBuffer::new_null(rows)),
            };
            nulls = NullBuffer::union(nulls.as_ref(), own.as_ref());
        }
        let answers = self.0.invoke_with_args(call)?.into_array(rows)?;
        let nulls = NullBuffer::union(nulls.as_ref(), answers.nulls());
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(
            answers.as_boolean().values().clone(),
            nulls,
        ))))
    }
}
